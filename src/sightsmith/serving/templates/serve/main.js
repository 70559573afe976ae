// The server's page: it takes the photos that are dropped or chosen, and sends them to the model one by one.
//
// A photo is {file, isFolder, row, answer}. Its row is its element in the list of photos. Its answer is the JSON that
// POST /predict has returned, and is missing until then. An answer has `label` and `probability`, and from a
// multi-label model also `labels`. From a numeric model it has `value` and `interval` instead.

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

// Clear the page, and classify new photos. Each is given as {file, isFolder}.
function replacePhotos(photos) {
  heatMapController.abort();
  currentPhotos = photos.map((photo) => ({ ...photo, row: document.createElement("li") }));
  byId("answer").hidden = true;
  byId("spoken").textContent = "";
  byId("photos").replaceChildren();
  byId("photos").hidden = photos.length < 2;
  classifyPhotos(currentPhotos);
}

// Get an answer for each photo that has none yet, and show the first that comes. A later call stops this one.
async function classifyPhotos(photos) {
  predictionController.abort();
  predictionController = new AbortController();
  const signal = predictionController.signal;
  if (!photos.length) {
    showStatus("That was not a file. Save the photo first, and then drop it.");
    return;
  }

  showStatus("Looking…");
  const failures = [];
  for (const photo of photos.filter(({ answer }) => !answer)) {
    try {
      await checkUploadable(photo);
      const answer = await requestAnswer("predict", `top=${byId("answer").dataset.maxTop}`, photo.file, signal);
      if (signal.aborted) return;
      photo.answer = answer;
      fillAnswerRow(photo);
    } catch (error) {
      if (signal.aborted) return;
      if (error instanceof TokenError) {
        showStatus(error.message);
        byId("token").focus();
        return;
      }
      const failure = `${photo.file.name}: ${error.message}`;
      failures.push(failure);
      photo.row.className = "failed";
      photo.row.textContent = failure;
    }
    if (!photo.row.isConnected) byId("photos").append(photo.row); // A photo that is sent again keeps its place.
    if (photo.answer && byId("answer").hidden) showAnswer(photo);
  }
  showStatus(failureSummary(failures, photos.length));
}

// Return the only failure's own message, or a count if there are several, or "" if there is none.
function failureSummary(failures, photoCount) {
  if (failures.length > 1) return `${failures.length} of ${photoCount} could not be labelled.`;
  return failures[0] ?? "";
}

// Put a button that shows a photo's answer into its row, and have screen readers read the answer out.
function fillAnswerRow(photo) {
  const button = document.createElement("button");
  button.className = "link";
  button.textContent = listText(photo.file.name, photo.answer);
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

// Enter in the token's field sends again the photos that have no answer.
byId("token")?.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && currentPhotos.length) classifyPhotos(currentPhotos);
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
