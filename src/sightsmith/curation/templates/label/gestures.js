// Making one gesture do one thing: a double click counts as one click, and a key that is held as one press.
//
// The first click or press moves the focus on, and may scroll the page or close a dialog. A second one would then decide
// about pictures that the user has not looked at.

// The tile that the latest single click was on, if any. A double click is about that one, wherever it ends.
let clickedTile = null;

function ignoreEvent(event) {
  event.preventDefault();
  event.stopPropagation();
}

// Return whether a mouse event belongs to the second or a later click in a row, other than in text to be selected.
function isRepeatedClick(event) {
  return event.detail > 1 && Boolean(clickedTile || !event.target.closest("input, p, h2, dd"));
}

function handleClick(event) {
  if (isRepeatedClick(event)) ignoreEvent(event);
  else clickedTile = event.target.closest(".tile");
}

// Enlarge the tile, and take back what the first click did to the selection.
function handleDoubleClick() {
  const tile = clickedTile;
  if (!tile) return;
  afterUndo(() => {
    toggleSelected(tile);
    toggleLargeView();
  });
}

// Return whether a held key would repeat an action. Those that only move the focus, scroll or edit text may repeat.
function isRepeatedAction(event) {
  if (!event.repeat || event.key.startsWith("Arrow")) return false;
  const pressesButton = event.key === "Enter" || (event.key === " " && event.target.closest("button"));
  return Boolean(pressesButton || actionForKey(event));
}

// These listeners capture, so they come before those of any button or tile.
function watchGestures() {
  const capture = { capture: true };
  // The second press of a double click must not move the focus to a button either.
  addEventListener("mousedown", (event) => isRepeatedClick(event) && event.preventDefault(), capture);
  addEventListener("click", handleClick, capture);
  addEventListener("dblclick", handleDoubleClick, capture);
  addEventListener("keydown", (event) => isRepeatedAction(event) && ignoreEvent(event), capture);
}
