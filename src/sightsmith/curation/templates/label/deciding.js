// Making decisions, and saving them on the server.
//
// A choice is {tile, decision}, where a decision of null keeps the tile's label and marks it as checked.
// A change is {id, was, now}: the decision that the page last saw for a picture, and the new one.

// The latest decision that was made on this page, as {isPending, isSaved}.
let latestSave = { isPending: false, isSaved: false };

function giveLabel(label, tiles = targetTiles(), { isNewClass = false } = {}) {
  const source = state.isCheckTab ? "checked" : "person";
  const choices = tiles.map((tile) => ({ tile, decision: [label, source] }));
  decide(choices, { isNewClass });
}

function acceptSuggestions(tiles) {
  if (tiles.length > 1 && tiles.some((tile) => measuresWords(tile.picture))) {
    const advice = "Press Esc, and then Enter or a class for each.";
    showMessage(`Random pictures measure the words, so they are accepted one by one. ${advice}`, { isError: true });
    return;
  }
  const source = state.isCheckTab ? "checked" : "confirmed";
  decide(tiles.filter(suggestionOf).map((tile) => ({ tile, decision: [suggestionOf(tile), source] })));
}

function keepLabels(tiles) {
  decide(tiles.map((tile) => ({ tile, decision: null })));
}

function leaveOut(tiles) {
  decide(tiles.map((tile) => ({ tile, decision: ["", LEFT_OUT] })));
}

// Keep the copies that the user has kept, or if there is none, the first that is not left out. Leave out the rest.
function keepOnlyFirst(tiles) {
  const remaining = tiles.filter((tile) => tile.dataset.handled !== LEFT_OUT);
  const kept = remaining.find((tile) => tile.dataset.handled) ?? remaining[0];
  const others = restOf(remaining).filter((tile) => tile !== kept);
  const choices = others.map((tile) => ({ tile, decision: ["", LEFT_OUT] }));
  if (kept && !kept.dataset.handled) choices.unshift({ tile: kept, decision: null });
  // If another tab has left out the first, leaving out the others would leave no copy.
  decide(choices, { allOrNone: true });
}

// Move on to the next tile at once, and queue the choices to be saved. The options are those of `saveChoices`.
function decide(choices, options = {}) {
  if (!choices.length) {
    if (state.isBatchFinished && state.isCheckTab) {
      showMessage("Every picture here is decided; choose one to change it.");
    }
    return;
  }
  // Other tiles stay selected, so that pressing a section's button again still spares them.
  const sourceById = new Map(choices.map(({ tile, decision }) => [tile.picture.id, decision?.[1] ?? "checked"]));
  for (const tile of tilesOfSamePictures(choices.map((choice) => choice.tile))) {
    tile.dataset.handled = sourceById.get(tile.picture.id);
    setSelected(tile, false);
  }
  focusNextUnhandledTile();

  const save = { isPending: true, isSaved: false };
  latestSave = save;
  enqueueSave(async () => {
    try {
      save.isSaved = await saveChoices(choices, options);
    } finally {
      save.isPending = false;
    }
    await moveOnAfterSave();
  });
}

// Focus the first tile that is still selected, or else that needs a decision. The search begins at the current one.
function focusNextUnhandledTile() {
  const tiles = allTiles();
  const start = Math.max(0, tiles.indexOf(state.currentTile));
  const searchOrder = [...tiles.slice(start), ...tiles];
  const selectedTile = isLargeViewOpen() ? null : searchOrder.find(isSelected);
  const nextTile = selectedTile ?? searchOrder.find((tile) => !tile.dataset.handled);
  if (nextTile) {
    focusTile(nextTile);
    return;
  }
  // The Label tab is about to load the next batch, but the Check tab stays as it is.
  focusTile(state.isCheckTab ? state.currentTile : null);
  state.isBatchFinished = true;
}

// Save the choices as one step that can be undone, and return whether any was saved.
// `isNewClass` says that the user typed the label as a new class. With `allOrNone`, one refusal stops every choice.
async function saveChoices(choices, { isNewClass = false, allOrNone = false }) {
  // The changes are made only now, so that `was` includes what the tasks before this one have saved.
  const changes = choices.map(({ tile, decision }) => ({
    id: tile.picture.id,
    was: tile.picture.decision,
    now: decision ?? [tile.picture.labelToKeep, "checked"],
    version: tile.picture.version,
    is_new_class: isNewClass,
  }));
  let savedChanges;
  try {
    savedChanges = await saveChanges(changes, { allOrNone });
  } catch (error) {
    for (const tile of tilesOfSamePictures(choices.map((choice) => choice.tile))) renderTile(tile);
    if (state.isBatchFinished) focusTile(choices[0].tile);
    throw error;
  }
  addUndoStep(savedChanges);
  return savedChanges.length > 0;
}

// Show the new counts. In the Label tab, load the next batch once this one is finished, unless Undo is to reopen it.
async function moveOnAfterSave() {
  await tryToRefreshStatus();
  const isFinished = allTiles().every((tile) => tile.classList.contains("decided"));
  if (isFinished && !state.isCheckTab && !isUndoPending) await tryToLoadSections();
}

// Load the sections after a save. A failure to load must not be reported as "Not saved".
function tryToLoadSections() {
  return loadSections().catch((error) => showMessage(error.message, { isError: true }));
}

// Send changes to the server, show the outcome, and return those that were made.
// The server refuses a stale change, and answers with the decision that stands. It gives a renamed class its new name.
async function saveChanges(changes, { allOrNone = false } = {}) {
  const answer = await request(allOrNone ? "decide?all_or_none=true" : "decide", changes);
  const { stale, edited = [], gone = [], renamed = {} } = answer;
  const outcomes = changes.map(({ id, was, now }) => ({ id, was, now: stale[id] ?? renamed[id] ?? now }));
  showDecisions(new Map(outcomes.map(({ id, now }) => [id, now])));

  const staleCount = Object.keys(stale).length;
  if (!staleCount) showMessage("Saved.");
  else if (allOrNone) showMessage("Nothing was saved, as another tab or program has changed these.", { isError: true });
  else showMessage(describeRefusals(staleCount, edited.length, gone.length), { isError: true });

  if (gone.length) await tryToLoadSections();
  return outcomes.filter(({ id }) => !stale[id]);
}

// Return a sentence for each reason why changes were refused.
function describeRefusals(staleCount, editedCount, goneCount) {
  const otherTabCount = staleCount - editedCount - goneCount;
  const refusals = [
    {
      count: editedCount,
      cause: "had been changed in the table by another program, such as a spreadsheet, and that stands",
    },
    { count: goneCount, cause: "had been replaced, moved or deleted, so nothing was saved for them" },
    { count: otherTabCount, cause: "had been decided otherwise in another tab, and that stands" },
  ];
  return refusals
    .filter(({ count }) => count > 0)
    .map(({ count, cause }) => `${formatCount(count)} of these ${cause}.`)
    .join(" ");
}

function reverseChange({ id, was, now }) {
  return { id, was: now, now: was };
}
