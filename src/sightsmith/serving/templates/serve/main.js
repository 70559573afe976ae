// The server's page: it takes the photos that are dropped or chosen, and sends them to the model one by one.
//
// A photo is {file, isFolder, row, answer, failure}. Its row is its element in the list of photos. Its answer is the
// JSON that POST /predict has returned, whose `words` hold all that is shown of it (see serving/wording.py). If that
// request has failed, the photo has the message as its failure instead.

let currentPhotos = []; // These are the photos that were last dropped or chosen.
let predictionController = new AbortController(); // It aborts the requests for their answers.

function byId(id) {
  return document.getElementById(id);
}

// Show a line under the drop area, or hide that line if the message is empty.
function showStatus(message) {
  byId("status").textContent = message;
  byId("status").hidden = !message;
}

// Say what is wrong with the token, and put the cursor in its field, so that typing and Enter go there.
function askForToken(error) {
  showStatus(error.message);
  byId("token").focus();
  byId("token").select();
}

// Show the model's verdict, which a server with a token leaves out of the page.
async function loadVerdict() {
  const html = await requestVerdict();
  if (html) byId("verdict-place").innerHTML = html;
}

// Clear the page, and classify new photos. Each is given as {file, isFolder}.
function replacePhotos(photos) {
  heatMapController.abort();
  currentPhotos = photos.map((photo) => ({ ...photo, row: document.createElement("li") }));
  byId("answer").hidden = true;
  byId("redraw").hidden = true;
  byId("spoken").textContent = "";
  byId("photos").replaceChildren();
  byId("batch").hidden = photos.length < 2;
  if (typedToken() && !byId("verdict")) loadVerdict();
  classifyPhotos();
  if (!photos.length) showStatus("That was not a file. Save the photo first, and then drop it.");
}

// Get an answer for each photo that has none yet, and show the first that comes. A later call stops this one.
async function classifyPhotos() {
  predictionController.abort();
  predictionController = new AbortController();
  const signal = predictionController.signal;
  const waitingPhotos = currentPhotos.filter(({ answer }) => !answer);
  for (const photo of waitingPhotos) photo.failure = null;

  showStatus("Looking…");
  showCount();
  byId("retry").hidden = true;
  for (const photo of waitingPhotos) {
    try {
      await checkUploadable(photo);
      const answer = await requestAnswer("predict", photo.file, signal);
      if (signal.aborted) return;
      photo.answer = answer;
      fillAnswerRow(photo);
    } catch (error) {
      if (signal.aborted) return;
      if (error instanceof TokenError) return askForToken(error);
      photo.failure = `${photo.file.name}: ${error.message}`;
      photo.row.className = "failed";
      photo.row.textContent = photo.failure;
    }
    if (!photo.row.isConnected) byId("photos").append(photo.row); // A photo that is sent again keeps its place.
    if (photo.answer && byId("answer").hidden) showAnswer(photo);
    if (photo.answer && byId("batch").hidden) byId("label").scrollIntoView({ block: "center" });
    showCount();
  }
  showFailures();
}

// Show how far the batch has come, such as "12 of 300 answered, 2 for review, 1 failed".
function showCount() {
  const answered = currentPhotos.filter(({ answer }) => answer);
  const reviewCount = answered.filter(({ answer }) => answer.needs_review).length;
  const failureCount = currentPhotos.filter(({ failure }) => failure).length;

  const counts = [`${answered.length} of ${currentPhotos.length} answered`];
  if (reviewCount) counts.push(`${reviewCount} for review`);
  if (failureCount) counts.push(`${failureCount} failed`);
  byId("count").textContent = counts.join(", ");
  byId("progress").max = currentPhotos.length;
  byId("progress").value = answered.length + failureCount;
}

// Show the only failure's own message, or a count if there are several, with a button that sends those photos again.
function showFailures() {
  const failures = currentPhotos.map(({ failure }) => failure).filter(Boolean);
  if (failures.length > 1) {
    showStatus(`${failures.length} of ${currentPhotos.length} got no answer.`);
    byId("retry").textContent = `Try those ${failures.length} again`;
  } else {
    showStatus(failures[0] ?? "");
    byId("retry").textContent = "Try it again";
  }
  byId("retry").hidden = !failures.length;
}

// Send again whatever has failed or was held up: the photos without an answer, and the heat map.
function sendAgain() {
  if (!byId("redraw").hidden) loadHeatMap();
  classifyPhotos();
}

// Put a button that shows a photo's answer into its row, and have screen readers read the answer out.
function fillAnswerRow(photo) {
  const button = document.createElement("button");
  const name = document.createElement("span");
  name.className = "link";
  name.textContent = photo.file.name;
  button.append(name, `: ${photo.answer.words.summary}`);
  button.onclick = () => {
    showAnswer(photo);
    byId("answer").scrollIntoView({ block: "nearest" });
  };
  photo.row.className = "";
  photo.row.replaceChildren(button);
  byId("spoken").append(`${button.textContent}. `);
}

byId("file").onchange = (event) => {
  const files = [...event.target.files];
  event.target.value = ""; // Otherwise, choosing the same file again would be no change.
  if (files.length) replacePhotos(files.map((file) => ({ file, isFolder: false })));
};

byId("retry").onclick = sendAgain;
byId("redraw").onclick = loadHeatMap;

// The token's field is in a form, so that Enter, a phone's Go key and the button all come here.
byId("sign-in")?.addEventListener("submit", (event) => {
  event.preventDefault();
  loadVerdict();
  if (currentPhotos.length) sendAgain();
  else showStatus("Now drop or choose some photos. The token goes with them.");
});

// The page's own pictures cannot be dragged, since dropping one would pass for a new photo.
document.ondragstart = (event) => event.preventDefault();

// Files can be dropped anywhere on the page.
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  replacePhotos(items.map((item) => ({ file: item.getAsFile(), isFolder: item.webkitGetAsEntry()?.isDirectory })));
};
