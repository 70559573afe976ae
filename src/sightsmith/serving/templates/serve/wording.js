// Putting an answer into words. The phrases that differ by task come from the data attributes of #answer.

function formatPercent(share) {
  return `${(100 * share).toFixed(1)}%`;
}

// Write a numeric answer's value or an end of its interval, with the model's unit if it has one.
function formatValue(number, interval) {
  return byId("answer").dataset.numberPattern.split("{}").join(formatNumber(number, interval));
}

// Write such a number with enough digits to tell the value and the ends of its interval apart.
function formatNumber(number, [low, high]) {
  if (number === 0) return number.toLocaleString("en");
  const wholeDigits = orderOfMagnitude(number) + 1;
  // This many digits reach to the second digit of the interval's half-width.
  const digitsForInterval = orderOfMagnitude(number) - orderOfMagnitude((high - low) / 2) + 2;
  const digits = Math.min(15, Math.max(4, wholeDigits, digitsForInterval));
  const notation = Math.abs(number) < 1e-4 ? "scientific" : "standard";
  return number.toLocaleString("en", { maximumSignificantDigits: digits, notation });
}

function orderOfMagnitude(number) {
  return Math.floor(Math.log10(Math.abs(number)));
}

// Return the heading over an answer, such as "daisy" or "daisy, rose (needs review)".
function headingText(answer) {
  const text = answer.unknown ? byId("answer").dataset.unknownHeading : labelsOrValue(answer);
  return text + reviewSuffix(answer);
}

// Return the line under that heading.
function detailText(fileName, answer) {
  if (answer.unknown) return `${fileName} is unlike the training pictures, ${byId("answer").dataset.unknownNote}.`;
  return `${fileName}: ${answerWithConfidence(answer)}`;
}

// Return a photo's line in the list of photos.
function listText(fileName, answer) {
  if (answer.unknown) return `${fileName}: ${headingText(answer)}`;
  return `${fileName}: ${answerWithConfidence(answer)}${reviewSuffix(answer)}`;
}

function reviewSuffix(answer) {
  return answer.needs_review ? " (needs review)" : "";
}

// Return an answer's label, its several labels or its value.
function labelsOrValue(answer) {
  if (answer.labels) return answer.labels.join(", ") || "No label";
  return answer.label ?? formatValue(answer.value, answer.interval);
}

// Return an answer with how sure it is: "daisy, 91.0%", "daisy 91.0%, rose 62.5%" or "3.2, likely 2.9 to 3.5".
function answerWithConfidence(answer) {
  if (answer.labels) {
    const guesses = answer.top.filter((guess) => answer.labels.includes(guess.label));
    const texts = guesses.map((guess) => `${guess.label} ${formatPercent(guess.probability)}`);
    return texts.join(", ") || "no label";
  }
  if (answer.interval) {
    const [low, high] = answer.interval.map((end) => formatValue(end, answer.interval));
    return `${labelsOrValue(answer)}, likely ${low} to ${high}`;
  }
  return `${answer.label}, ${formatPercent(answer.probability)}`;
}

// Return the words that complete "A person should look at it: ...", for an answer that needs review.
function reviewReason(answer) {
  // An answer with less confidence needs review. The limit is above 1 if no confidence is enough.
  const reviewLimit = Number(byId("answer").dataset.reviewLimit);
  if (answer.unknown) return "it is unlike the training pictures";
  if (reviewLimit > 1) return "the model could not show its error target, so every answer goes to one";
  if (answer.labels) return "the model is not sure enough of a yes or a no for some label";
  if (answer.probability < reviewLimit) {
    return `the model is under ${formatPercent(reviewLimit)} sure, which its error target asks for`;
  }
  return "it could be of a class that must not be missed";
}
