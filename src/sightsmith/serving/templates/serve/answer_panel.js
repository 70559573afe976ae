// The panel that shows one photo's answer: a heading, a bar for each of the likeliest classes, and the heat map.

const SHOWN_CLASSES = 5; // This many classes get a bar, and so does any further one that is among the answer's labels.
const MIN_OUTLINED_MARGIN = 0.005; // The model's crop is outlined only if it cuts at least this share off some side.

let heatMapController = new AbortController(); // It aborts the request for the latest heat map.

// Show a photo's answer, and mark the photo's row as the current one.
function showAnswer({ file, answer, row }) {
  for (const button of byId("photos").querySelectorAll("button")) {
    button.setAttribute("aria-current", button.parentNode === row);
  }
  byId("label").textContent = headingText(answer);
  byId("detail").textContent = detailText(file.name, answer);
  byId("why").textContent = answer.needs_review ? `A person should look at it: ${reviewReason(answer)}.` : "";
  byId("why").hidden = !answer.needs_review;
  showProbabilities(answer);
  byId("answer").hidden = false;
  loadHeatMap(file);
}

// Fill the table of classes and their probabilities. A numeric answer has none, and leaves it empty.
function showProbabilities(answer) {
  const table = byId("top");
  table.replaceChildren();
  table.classList.toggle("muted", Boolean(answer.unknown));

  const guesses = answer.top ?? [];
  const shownGuesses = guesses.filter((guess, rank) => rank < SHOWN_CLASSES || answer.labels?.includes(guess.label));
  for (const guess of shownGuesses) {
    const row = table.insertRow();
    row.insertCell().textContent = guess.label;
    const bar = row.insertCell();
    bar.className = "bar";
    bar.textContent = formatPercent(guess.probability);
    bar.style.setProperty("--share", formatPercent(guess.probability));
  }
}

// Ask the server for a file's heat map, and show it. It has a request of its own, so that the label need not wait.
async function loadHeatMap(file) {
  heatMapController.abort(); // That also stops the server's work on the last one.
  heatMapController = new AbortController();
  const signal = heatMapController.signal;

  byId("pictures").hidden = true;
  byId("drawing").textContent = "Drawing the heat map…";
  try {
    const explanation = await requestAnswer("explain", "repeat=true", file, signal);
    if (!signal.aborted) showHeatMap(explanation);
  } catch (error) {
    if (!signal.aborted) byId("drawing").textContent = `There is no heat map: ${error.message}`;
  }
}

// Show the picture beside its heat map, with an outline around the part that the model saw.
function showHeatMap({ picture, heat, crop }) {
  const [left, top, right, bottom] = crop;
  const margins = [top, 1 - right, 1 - bottom, left]; // This is the order that CSS takes.
  const isWholePicture = Math.max(...margins) < MIN_OUTLINED_MARGIN;

  byId("picture").src = picture;
  byId("heat").src = heat;
  byId("crop").style.inset = margins.map(formatPercent).join(" ");
  byId("crop").hidden = isWholePicture;
  byId("cropped").hidden = isWholePicture;
  byId("pictures").hidden = false;
  byId("drawing").textContent = "";
}
