// Undo. Its history is kept in the browser's session storage, so that it outlasts a reload of the page.

const MAX_STORED_STEPS = 100;
const MAX_UNDONE_TILES = 200;
const STORAGE_KEY = `review ${byId("groups").dataset.key}`;

// What is stored. `steps` can be undone, the latest last, and `noticed` is the id of the last notice that was shown.
// A step is {ids, renamed}. Its `ids` lists the pictures under each change, as the JSON of [was, now], so that even the
// merging of two large classes fits in the storage.
const stored = JSON.parse(sessionStorage.getItem(STORAGE_KEY)) || { steps: [] };

// Undo moves the focus only once the server has answered. Until then, what the user does is held back.
let isUndoPending = false;
const heldActions = [];

// Do what a key or a click asks for: at once, or else when the Undo before it has shown its picture.
function afterUndo(action) {
  if (isUndoPending) heldActions.push(action);
  else action();
}

// Undo the latest decision, which may still be on its way to the server, and then do what was held back.
function undo() {
  const awaitedSave = latestSave.isPending ? latestSave : null;
  isUndoPending = true;
  enqueueSave(async () => {
    let isUndone = false;
    try {
      // If that decision was not saved, the last step is an earlier one, which the user did not mean.
      if (!awaitedSave || awaitedSave.isSaved) isUndone = await undoLastStep();
    } finally {
      isUndoPending = false;
      // The held actions were meant for the undone picture, and must not reach another.
      if (!isUndone) heldActions.length = 0;
      while (heldActions.length && !isUndoPending) heldActions.shift()();
    }
  });
}

// Record changes that have been saved as one step.
function addUndoStep(changes, { isRenaming = false } = {}) {
  if (changes.length) {
    const ids = {};
    for (const { id, was, now } of changes) {
      const key = JSON.stringify([was, now]);
      ids[key] ??= [];
      ids[key].push(id);
    }
    stored.steps.push({ ids, renamed: isRenaming });
  }
  storeHistory();
}

function removeUndoStep(step) {
  stored.steps.splice(stored.steps.indexOf(step), 1);
  storeHistory();
}

// Write the history to the storage, and enable the Undo button if there is a step.
// If the steps do not fit, the oldest are dropped, so that Undo never passes over a step.
function storeHistory() {
  byId("undo").disabled = !stored.steps.length;
  for (let count = MAX_STORED_STEPS; count > 0; count = Math.floor(count / 2)) {
    if (tryToStore(stored.steps.slice(-count))) return;
  }
  tryToStore([]);
}

// Store these steps, and return whether they fitted.
function tryToStore(steps) {
  try {
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify({ steps, noticed: stored.noticed }));
    return true;
  } catch {
    return false;
  }
}

function changesOf(step) {
  return Object.entries(step.ids).flatMap(([key, ids]) => {
    const [was, now] = JSON.parse(key);
    return ids.map((id) => ({ id, was, now }));
  });
}

// Reverse the latest step on the server, and show its pictures. Return false if the server refuses all of it.
async function undoLastStep() {
  const step = stored.steps.at(-1);
  if (!step) return true;

  const changes = changesOf(step).map(reverseChange);
  let savedChanges;
  try {
    savedChanges = await saveChanges(changes);
  } catch (error) {
    // A step with a picture that the server does not know can never be undone, and would block those before it.
    if (error.isPictureUnknown) removeUndoStep(step);
    throw error;
  }
  removeUndoStep(step);
  await tryToRefreshStatus();
  if (!savedChanges.length) return false;

  if (step.renamed) await tryToLoadSections();
  else await showUndonePictures(savedChanges);
  if (savedChanges.length === changes.length) showMessage("Undone.");
  return true;
}

// Focus one of the pictures. If none is on the page any more, bring them back in a section of their own.
async function showUndonePictures(changes) {
  const ids = new Set(changes.map((change) => change.id));
  const shownTile = allTiles().find((tile) => ids.has(tile.picture.id));
  if (shownTile) {
    focusTile(shownTile);
  } else if (changes.length <= MAX_UNDONE_TILES) {
    const undoneLabels = new Map(changes.map(({ id, was }) => [id, labelOf(was)]));
    const pictures = await request("entries", [...ids]);
    for (const picture of pictures) picture.labelToKeep = undoneLabels.get(picture.id);
    byId("groups").querySelector(".note")?.remove(); // It says that nothing is left to decide.
    byId("groups").prepend(createSection({ title: "Undone", pictures }));
    focusFirstTile();
  }
}
