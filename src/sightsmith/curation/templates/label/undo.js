// Undo. Its history is kept in the browser's session storage, so that it outlasts a reload of the page.

const MAX_STORED_STEPS = 100;
const MAX_UNDONE_TILES = 200;
const STORAGE_KEY = `review ${byId("groups").dataset.key}`;

// What is stored. `steps` can be undone, the latest last, and `noticed` is the id of the last notice that was shown.
// A step is {ids, renamed}. Its `ids` lists the pictures under each change, as the JSON of [was, now], so that even the
// merging of two large classes fits in the storage.
const stored = JSON.parse(sessionStorage.getItem(STORAGE_KEY)) || { steps: [] };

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

// Reverse the latest step on the server, and show its pictures.
async function undoLastStep() {
  const step = stored.steps.at(-1);
  if (!step) return;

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
  if (!savedChanges.length) return;

  if (step.renamed) await loadSections();
  else showUndonePictures(savedChanges);
  if (savedChanges.length === changes.length) showMessage("Undone.");
}

// Focus one of the pictures. If none is on the page any more, bring them back in a section of their own.
function showUndonePictures(changes) {
  const ids = new Set(changes.map((change) => change.id));
  const shownTile = allTiles().find((tile) => ids.has(tile.picture.id));
  if (shownTile) {
    focusTile(shownTile);
  } else if (changes.length <= MAX_UNDONE_TILES) {
    const pictures = changes.map(({ id, was, now }) => ({ id, path: "", decision: now, labelToKeep: labelOf(was) }));
    byId("groups").prepend(createSection({ title: "Undone", pictures }));
    focusFirstTile();
  }
}
