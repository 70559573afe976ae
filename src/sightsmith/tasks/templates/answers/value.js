// Put the outputs for one picture into words. The answer is a value with its interval.
function describe({ value: [value], interval: [low, high], unknown }) {
  const write = (pattern, number) => pattern.replace("{}", numberText(number, (high - low) / 2));
  return {
    heading: write(MODEL.valuePattern, value) + (unknown?.[0] ? " (unknown)" : ""),
    detail: `likely ${write(MODEL.endPattern, low)} to ${write(MODEL.endPattern, high)}`,
    bars: [],
  };
}

// Write a number with four digits, or with as many more as show a tenth of the interval's half-width.
function numberText(number, halfWidth) {
  const wholeDigits = Math.floor(Math.log10(Math.abs(number) || 1)) + 1;
  const decimals = Math.max(0, 1 - Math.floor(Math.log10(halfWidth)));
  const digits = Math.min(15, Math.max(4, wholeDigits + decimals));
  return number.toLocaleString("en", { maximumSignificantDigits: digits });
}
