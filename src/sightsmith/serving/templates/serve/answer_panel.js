// The panel that shows one photo's answer: a heading, the bars of its figures, and the heat map.

const MIN_OUTLINED_MARGIN = 0.005; // The model's crop is outlined only if it cuts at least this share off some side.

let shownFile = null; // The panel shows the answer for this file.
let heatMapController = new AbortController(); // It aborts the request for the latest heat map.

// Show a photo's answer, and mark the photo's row as the current one.
function showAnswer({ file, answer, row }) {
  for (const button of byId("photos").querySelectorAll("button")) {
    button.setAttribute("aria-current", button.parentNode === row);
  }
  const words = answer.words;
  shownFile = file;
  byId("label").textContent = words.heading;
  byId("detail").textContent = `${file.name}: ${words.summary}`;
  byId("why").textContent = words.notes.join(" ");
  byId("why").hidden = !words.notes.length;
  byId("top").replaceChildren(...words.bars.map(barRow));
  byId("top").classList.toggle("muted", Boolean(answer.unknown));
  byId("bars-note").textContent = words.bars_note;
  byId("answer").hidden = false;
  loadHeatMap();
}

// Return the table's row for one bar. `Bar` in tasks/telling/served.py explains the fields.
function barRow({ name, text, share, limit, limit_text: limitText, is_chosen: isChosen }) {
  const row = document.createElement("tr");
  row.classList.toggle("chosen", isChosen);
  row.insertCell().textContent = name;
  const bar = row.insertCell();
  bar.className = "bar";
  bar.style.setProperty("--share", cssPercent(share));
  if (limit !== null) {
    bar.classList.add("limited");
    bar.style.setProperty("--limit", cssPercent(limit));
  }
  const limitNote = document.createElement("small");
  limitNote.textContent = limitText;
  row.insertCell().append(text, " ", limitNote);
  return row;
}

function cssPercent(share) {
  return `${100 * share}%`;
}

// Ask the server for the shown file's heat map. It has a request of its own, so that the label need not wait.
async function loadHeatMap() {
  heatMapController.abort(); // That also stops the server's work on the last one.
  heatMapController = new AbortController();
  const signal = heatMapController.signal;

  byId("pictures").hidden = true;
  byId("redraw").hidden = true;
  byId("drawing").textContent = "Drawing the heat map…";
  try {
    const explanation = await requestAnswer("explain", shownFile, signal);
    if (!signal.aborted) showHeatMap(explanation);
  } catch (error) {
    if (signal.aborted) return;
    byId("drawing").textContent = `There is no heat map: ${error.message}`;
    byId("redraw").hidden = false;
    if (error instanceof TokenError) askForToken(error);
  }
}

// Show the picture beside its heat map, with an outline around the part that the model saw, and any close-up.
function showHeatMap({ picture, heat, crop, close_up: closeUp, words }) {
  const [left, top, right, bottom] = crop;
  const margins = [top, 1 - right, 1 - bottom, left]; // This is the order that CSS takes.
  const isWholePicture = Math.max(...margins) < MIN_OUTLINED_MARGIN;

  byId("picture").src = picture;
  byId("heat").src = heat;
  byId("heat-caption").textContent = words.heat_caption;
  if (closeUp) byId("close-up").src = closeUp;
  byId("close-up-frame").hidden = !closeUp;
  byId("close-up-caption").textContent = closeUp ? words.close_up_caption : "";
  byId("crop").style.inset = margins.map(cssPercent).join(" ");
  byId("crop").hidden = isWholePicture;
  byId("cropped").hidden = isWholePicture;
  byId("pictures").hidden = false;
  byId("drawing").textContent = "";
}
