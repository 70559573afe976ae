// Making decisions, and saving them on the server.
//
// A choice is {tile, decision}, where a decision of null keeps the tile's label and marks it as checked.
// A change is {id, was, now}: the decision that the page last saw for a picture, and the new one.

function giveLabel(label, tiles = targetTiles()) {
  const source = state.isCheckTab ? "checked" : "person";
  decide(tiles.map((tile) => ({ tile, decision: [label, source] })));
}

function acceptSuggestions(tiles) {
  const source = state.isCheckTab ? "checked" : "confirmed";
  decide(tiles.filter(suggestionOf).map((tile) => ({ tile, decision: [suggestionOf(tile), source] })));
}

function keepLabels(tiles) {
  decide(tiles.map((tile) => ({ tile, decision: null })));
}

function leaveOut(tiles) {
  decide(tiles.map((tile) => ({ tile, decision: ["", LEFT_OUT] })));
}

// Of the copies that are not left out yet, keep the first and leave out the others.
function keepOnlyFirst(tiles) {
  const remaining = tiles.filter((tile) => tile.dataset.handled !== LEFT_OUT);
  decide(remaining.map((tile, index) => ({ tile, decision: index === 0 ? null : ["", LEFT_OUT] })));
}

// Move on to the next tile at once, and queue the choices to be saved.
function decide(choices) {
  if (!choices.length) {
    if (state.isBatchFinished && state.isCheckTab) {
      showMessage("Every picture here is decided; choose one to change it.");
    }
    return;
  }
  for (const { tile, decision } of choices) {
    tile.dataset.handled = decision ? sourceOf(decision) : "checked";
  }
  // A key in the large view acts on that picture alone, so the other tiles stay selected.
  if (isLargeViewOpen()) setSelected(state.currentTile, false);
  else clearSelection();

  focusNextUnhandledTile();
  enqueueSave(() => saveChoices(choices));
}

// Focus the first tile that still needs a decision, searching from the current one and then from the top.
function focusNextUnhandledTile() {
  const tiles = allTiles();
  const start = Math.max(0, tiles.indexOf(state.currentTile));
  const nextTile = [...tiles.slice(start), ...tiles].find((tile) => !tile.dataset.handled);
  if (nextTile) {
    focusTile(nextTile);
    return;
  }
  // The Label tab is about to load the next batch, but the Check tab stays as it is.
  focusTile(state.isCheckTab ? state.currentTile : null);
  state.isBatchFinished = true;
}

// Save the choices as one step that can be undone. In the Label tab, load the next batch once this one is finished.
async function saveChoices(choices) {
  // The changes are made only now, so that `was` includes what the tasks before this one have saved.
  const changes = choices.map(({ tile, decision }) => ({
    id: tile.picture.id,
    was: tile.picture.decision,
    now: decision ?? [tile.picture.labelToKeep, "checked"],
  }));
  try {
    addUndoStep(await saveChanges(changes));
  } catch (error) {
    for (const { tile } of choices) renderTile(tile);
    if (state.isBatchFinished) focusTile(choices[0].tile);
    throw error;
  }

  await tryToRefreshStatus();
  if (!state.isCheckTab && allTiles().every((tile) => tile.classList.contains("decided"))) {
    // The choices are saved by now, so a failure to load must not be reported as "Not saved".
    await loadSections().catch((error) => showMessage(error.message, { isError: true }));
  }
}

// Send changes to the server, show the outcome, and return those that were made.
// The server refuses a stale change, and answers with the decision that stands.
async function saveChanges(changes) {
  const { stale, edited = [], gone = [] } = await request("decide", changes);
  showDecisions(new Map(changes.map((change) => [change.id, stale[change.id] || change.now])));
  if (gone.length) await loadSections();

  const staleCount = Object.keys(stale).length;
  if (staleCount) showMessage(describeRefusals(staleCount, edited.length, gone.length), { isError: true });
  else showMessage("Saved.");
  return changes.filter((change) => !stale[change.id]);
}

// Return a sentence for each reason why changes were refused.
function describeRefusals(staleCount, editedCount, goneCount) {
  const otherTabCount = staleCount - editedCount - goneCount;
  const refusals = [
    {
      count: editedCount,
      cause: "had been changed in the table by another program, such as a spreadsheet, and that stands",
    },
    { count: goneCount, cause: "had been moved or deleted, so nothing was saved for them" },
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
