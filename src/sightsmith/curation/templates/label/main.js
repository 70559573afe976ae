// What each button and key does, and the start of the page.

function keepTargets() {
  if (state.isCheckTab) keepLabels(targetTiles({ evenIfBatchFinished: true }));
}

function leaveOutTargets() {
  leaveOut(targetTiles());
}

function showMoreLikeCurrent() {
  const picture = state.currentTile?.picture;
  if (picture) enqueue(() => loadSimilarPictures(picture));
}

function showNextPictures() {
  enqueue(loadSections);
}

function pressSectionButton() {
  if (!isLargeViewOpen()) state.currentTile?.closest("section").querySelector("button")?.click();
}

function giveClassOfDigit(digit) {
  const label = state.digitClasses[digit - 1];
  if (label) giveLabel(label);
}

function closeViewOrClearSelection() {
  if (isLargeViewOpen()) toggleLargeView();
  else clearSelection();
}

// By the id of the button.
const BUTTON_ACTIONS = {
  "tab-label": () => openTab({ isCheckTab: false }),
  "tab-check": () => openTab({ isCheckTab: true }),
  dismiss: hideNotice,
  find: askForLabel,
  keep: keepTargets,
  "drop-out": leaveOutTargets,
  view: toggleLargeView,
  like: showMoreLikeCurrent,
  "search-words": askForWords,
  undo,
  rename: askForClassToRename,
  next: showNextPictures,
};

// The digit keys are not here, since their classes change.
const KEY_ACTIONS = {
  "/": askForLabel,
  k: keepTargets,
  x: leaveOutTargets,
  v: toggleLargeView,
  m: showMoreLikeCurrent,
  w: askForWords,
  u: undo,
  r: askForClassToRename,
  n: showNextPictures,
  c: () => openTab({ isCheckTab: !state.isCheckTab }),
  a: pressSectionButton,
  s: selectRestOfSection,
  " ": () => toggleSelected(state.currentTile),
  Enter: () => acceptSuggestions(targetTiles()),
  Escape: closeViewOrClearSelection,
  ArrowLeft: () => moveFocus("backwards", nextInOrder),
  ArrowRight: () => moveFocus("forwards", nextInOrder),
  ArrowUp: () => moveFocus("backwards", nextInColumn),
  ArrowDown: () => moveFocus("forwards", nextInColumn),
};

// These open the dialog without waiting for Undo, since the next keys are meant for its text field.
const DIALOG_ACTIONS = [askForLabel, askForClassToRename, askForWords];

function perform(action) {
  if (DIALOG_ACTIONS.includes(action)) action();
  else afterUndo(action);
}

// Return what a key press does, or nothing if it is left to the browser or to the class dialog.
function actionForKey(event) {
  const activatesControl = ["Enter", " "].includes(event.key) && event.target.closest("button, summary");
  if (byId("search").open || event.altKey || (activatesControl && !isLargeViewOpen())) return null;
  if (event.ctrlKey || event.metaKey) return event.key === "z" ? undo : null;

  if (/^[1-9]$/.test(event.key)) return () => giveClassOfDigit(Number(event.key));
  return KEY_ACTIONS[event.key];
}

function startPage() {
  watchGestures();
  for (const [id, action] of Object.entries(BUTTON_ACTIONS)) byId(id).onclick = () => perform(action);
  document.onkeydown = (event) => {
    const action = actionForKey(event);
    if (action) {
      event.preventDefault();
      perform(action);
    }
  };

  storeHistory();
  enqueue(async () => {
    await refreshStatus();
    await loadSections();
  });
  pollStatus();
}

startPage();
