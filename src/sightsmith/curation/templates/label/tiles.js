// The tiles: making and captioning them, selecting them, moving the focus among them, and the large view.
//
// A tile has the class "decided" once the server has saved its decision. Its data-handled attribute holds the source
// of that decision, and is set already at the key press, so that the next key goes to another tile without waiting.

function allTiles() {
  return [...document.querySelectorAll(".tile")];
}

// Return the class that the server suggests for a tile, if there is one.
function suggestionOf(tile) {
  return tile.picture.suggested?.[0];
}

// Return the address of a picture. Its version keeps the browser from showing what the file held before.
function addressOf(picture, { large = false } = {}) {
  return `pictures/${picture.id}?${new URLSearchParams({ large, version: picture.version })}`;
}

// Return every tile of these tiles' pictures. In the Check tab, a picture may be in several sections.
function tilesOfSamePictures(tiles) {
  const ids = new Set(tiles.map((tile) => tile.picture.id));
  return allTiles().filter((tile) => ids.has(tile.picture.id));
}

function createTile(picture) {
  const image = createElement("img", { src: addressOf(picture), alt: "", loading: "lazy", draggable: false });
  const name = createElement("small", {}, fileName(picture.path));
  const caption = createElement("figcaption", {}, createElement("span"), name);
  const tile = createElement("figure", { className: "tile", role: "option", tabIndex: -1, title: picture.path });
  tile.append(image, caption);
  if (picture.video) tile.append(createElement("mark", {}, "▶ video"));
  tile.picture = picture;
  tile.onclick = () => {
    afterUndo(() => {
      if (!tile.isConnected) return;
      focusTile(tile);
      toggleSelected(tile);
    });
  };
  setSelected(tile, false);
  renderTile(tile);
  return tile;
}

// Make a tile show its picture's saved decision.
function renderTile(tile) {
  const { picture } = tile;
  const [label, source] = picture.decision;
  const isLeftOut = source === LEFT_OUT;
  const isDoneInThisTab = state.isCheckTab ? source === "checked" : Boolean(label);
  const isDecided = isLeftOut || isDoneInThisTab;

  // Leaving a picture out takes its label away. The page remembers that label, so that Keep can give it back.
  if (isLeftOut) picture.labelToKeep ??= "";
  else picture.labelToKeep = label;

  tile.classList.toggle("decided", isDecided);
  if (isDecided) tile.dataset.handled = source;
  else delete tile.dataset.handled;

  let decisionText = label;
  if (isLeftOut) decisionText = "✓ left out";
  else if (isDecided) decisionText = `✓ ${label || "kept"}`;

  let details = "";
  if (suggestionOf(tile) && !isDecided) details = label ? ` → ${suggestionOf(tile)}?` : `${suggestionOf(tile)}?`;
  if (picture.note) details += ` ${picture.note}`;
  tile.querySelector("span").replaceChildren(createElement("b", {}, decisionText), details);
}

// Show what a tile's file holds now, if that has changed. The suggestion was for the earlier picture.
function showVersion(tile, version) {
  if (version === tile.picture.version) return;
  Object.assign(tile.picture, { version, suggested: [] });
  tile.querySelector("img").src = addressOf(tile.picture);
}

// Show new decisions, given as a Map by id, on every tile of those pictures.
function showDecisions(decisions) {
  for (const tile of allTiles()) {
    if (decisions.has(tile.picture.id)) {
      tile.picture.decision = decisions.get(tile.picture.id);
      renderTile(tile);
    }
  }
  if (isLargeViewOpen()) renderLargeView();
}

// Selection

function isSelected(tile) {
  return tile.ariaSelected === "true";
}

function setSelected(tile, selected) {
  tile.ariaSelected = String(selected);
}

function toggleSelected(tile) {
  if (tile) setSelected(tile, !isSelected(tile));
}

function clearSelection() {
  for (const tile of allTiles()) setSelected(tile, false);
}

function selectRestOfSection() {
  if (!state.currentTile) return;
  const gallery = state.currentTile.parentNode;
  for (const tile of gallery.querySelectorAll(".tile:not([data-handled])")) setSelected(tile, true);
}

// Return the tiles that a key acts on: the enlarged one, or else the selected ones, or else the one with the focus.
function targetTiles({ evenIfBatchFinished = false } = {}) {
  const selectedTiles = isLargeViewOpen() ? [] : allTiles().filter(isSelected);
  if (selectedTiles.length) return selectedTiles;
  if (!state.currentTile || (state.isBatchFinished && !evenIfBatchFinished)) return [];
  return [state.currentTile];
}

// Focus

// Give the focus to a tile, or with null to none. The large view follows it.
function focusTile(tile) {
  state.currentTile?.classList.remove("current");
  state.currentTile = tile;
  state.isBatchFinished = false;
  tile?.classList.add("current");

  if (isLargeViewOpen()) {
    if (tile) renderLargeView();
    else byId("large").close();
  } else if (!byId("search").open) {
    tile?.focus();
  }
}

function focusFirstTile() {
  focusTile(allTiles()[0] || null);
}

// Move the focus for an arrow key. `findNeighbour` is given the tiles that lie in that direction, the nearest first.
function moveFocus(direction, findNeighbour) {
  const tiles = allTiles();
  if (direction === "backwards") tiles.reverse();
  if (!state.currentTile) {
    focusTile(tiles[0] || null);
    return;
  }
  const tilesAhead = tiles.slice(tiles.indexOf(state.currentTile) + 1);
  focusTile(findNeighbour(tilesAhead) || state.currentTile);
}

function nextInOrder(tilesAhead) {
  return tilesAhead[0];
}

// Return the tile of the next row that is most nearly in the current tile's column.
function nextInColumn(tilesAhead) {
  const topOf = (tile) => tile.getBoundingClientRect().top;
  const leftOf = (tile) => tile.getBoundingClientRect().left;
  const sidewaysDistance = (tile) => Math.abs(leftOf(tile) - leftOf(state.currentTile));

  const otherRows = tilesAhead.filter((tile) => topOf(tile) !== topOf(state.currentTile));
  const nextRow = otherRows.filter((tile) => topOf(tile) === topOf(otherRows[0]));
  return nextRow.sort((a, b) => sidewaysDistance(a) - sidewaysDistance(b))[0];
}

// The large view

function isLargeViewOpen() {
  return byId("large").open;
}

function renderLargeView() {
  const { picture } = state.currentTile;
  const caption = state.currentTile.querySelector("span").textContent;
  byId("large").querySelector("img").src = addressOf(picture, { large: true });
  const remark = picture.video ? " (frames of a video)" : "";
  byId("large").querySelector("p").textContent = `${caption}  ${picture.path}${remark}`;
}

function toggleLargeView() {
  if (isLargeViewOpen()) {
    byId("large").close();
  } else if (state.currentTile) {
    state.isBatchFinished = false;
    renderLargeView();
    byId("large").showModal();
  }
}
