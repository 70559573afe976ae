// The state and the helpers that all the scripts of the review page share.
//
// The server sends each picture as {id, path, version, decision}, perhaps with suggested classes, a reason and a note.
// A video is a picture too, with `video` set, and is shown as a grid of its frames.
// A decision is a pair [label, source]. The source says where the label is from: "data", "person", "confirmed" (an
// accepted suggestion) or "checked". It is "left out" for a picture that is not to be used, and "" if undecided.
// A tile is the element that shows a picture, and holds it as tile.picture.

const LEFT_OUT = "left out";
// What would allow a search by words. It is empty in a review that uses words.
const WHY_NO_WORDS = byId("groups").dataset.whyNoWords;

const state = {
  isCheckTab: false, // whether the Check tab is open, rather than the Label tab
  classes: [], // the names of the classes that have pictures, or that --classes lists
  digitClasses: [], // the class of each of the keys 1 to 9, or null while that class is not among those
  currentTile: null, // the tile that has the focus
  // Whether every tile has just been decided. Keys that were typed ahead must not change the last one again.
  isBatchFinished: false,
  isWaitingForFeatures: false, // whether the tab is empty because features are still being computed
  hasAllFeatures: false, // whether no picture was waiting for its features at the last counts
  isServerFailing: false, // whether the server has given no answer, or no counts, since the last counts
};

function labelOf(decision) {
  return decision[0];
}

function sourceOf(decision) {
  return decision[1];
}

function byId(id) {
  return document.getElementById(id);
}

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function formatPercent(share) {
  return `${Math.round(100 * share)}%`;
}

function formatCount(count) {
  return count.toLocaleString("en");
}

function fileName(path) {
  return path.split("/").at(-1);
}

// Show a line in the bar at the foot of the page.
function showMessage(text, { isError = false } = {}) {
  byId("message").textContent = text;
  byId("message").className = isError ? "failed" : "";
}

// Return the server's JSON answer to a GET, or to a POST if there is a body. Throw an error that can be shown as it is.
async function request(path, body) {
  const options = {};
  if (body) {
    options.method = "POST";
    options.headers = { "Content-Type": "application/json" };
    options.body = JSON.stringify(body);
  }

  let response;
  try {
    response = await fetch(path, options);
  } catch {
    state.isServerFailing = true;
    throw new Error("The server gives no answer. Run the same command again; nothing saved before is lost.");
  }

  const answer = await response.json().catch(() => ({}));
  if (!response.ok) {
    const error = new Error(answer.error || `The server answered ${response.status}.`);
    error.isPictureUnknown = Boolean(answer.gone);
    throw error;
  }
  return answer;
}

// Tasks run one after another, so that quick keys are saved in the order in which they were pressed.
const waitingTasks = [];
let queue = Promise.resolve(); // It is fulfilled once no task is left, even of those that other tasks have added.

// Run a task after those before it. If it fails, show its error after the prefix.
function enqueue(task, errorPrefix = "") {
  waitingTasks.push({ task, errorPrefix });
  queue = queue.then(runWaitingTasks);
}

async function runWaitingTasks() {
  while (waitingTasks.length) {
    const { task, errorPrefix } = waitingTasks.shift();
    try {
      await task();
    } catch (error) {
      showMessage(errorPrefix + error.message, { isError: true });
    }
  }
}

// Queue a task that writes to the table.
function enqueueSave(task) {
  enqueue(task, "Not saved. ");
}
