// Filling the page with sections of tiles, for the Label tab, for the Check tab, and for a search.
//
// A section is described as {title, pictures, button}. The button is optional, and acts on the section's tiles.

const ACCEPT_REST_BUTTON = { text: "Accept the rest", action: (tiles) => acceptSuggestions(restOf(tiles)) };
const KEEP_REST_BUTTON = { text: "Keep the rest as they are", action: (tiles) => keepLabels(restOf(tiles)) };
const KEEP_FIRST_BUTTON = { text: "Keep only the first, or those with a tick", action: (tiles) => keepOnlyFirst(tiles) };

// This counts the loads, so that an answer which a later load has overtaken can be dropped.
let loadCount = 0;

// Return the tiles whose pictures are neither decided nor selected, in any section.
function restOf(tiles) {
  const selectedTiles = tilesOfSamePictures(allTiles().filter(isSelected));
  return tiles.filter((tile) => !tile.dataset.handled && !selectedTiles.includes(tile));
}

function createSection({ title, pictures, button }) {
  const tiles = pictures.map(createTile);
  const heading = createElement("div", {}, createElement("h2", {}, title));
  if (button) {
    const onclick = () => afterUndo(() => heading.isConnected && button.action(tiles));
    heading.append(createElement("button", { onclick }, button.text));
  }
  const listbox = { className: "gallery", role: "listbox", ariaLabel: title, ariaMultiSelectable: "true" };
  return createElement("section", {}, heading, createElement("div", listbox, ...tiles));
}

// Return whether a picture's label will measure the words. Its suggestion is then never accepted along with others.
function measuresWords(picture) {
  return !WHY_NO_WORDS && picture.reason === "random";
}

// Return the next batch as sections: pictures that measure the words, those that may be of a new class, those without
// a suggestion, and then one section for each suggested class, the largest first.
async function fetchLabelSections() {
  const batch = await request("next");
  if (!batch.length) await tryToRefreshStatus();
  state.isWaitingForFeatures = !batch.length && !WHY_NO_WORDS && !state.hasAllFeatures;

  const unlikePictures = [];
  const picturesWithoutSuggestion = [];
  const picturesByClass = new Map();
  for (const picture of batch.filter((picture) => !measuresWords(picture))) {
    const [suggestion] = picture.suggested;
    if (picture.reason === "unlike") unlikePictures.push(picture);
    else if (!suggestion) picturesWithoutSuggestion.push(picture);
    else if (picturesByClass.has(suggestion)) picturesByClass.get(suggestion).push(picture);
    else picturesByClass.set(suggestion, [picture]);
  }

  const classSections = [];
  for (const [title, pictures] of picturesByClass) classSections.push({ title, pictures, button: ACCEPT_REST_BUTTON });
  classSections.sort((a, b) => b.pictures.length - a.pictures.length);
  const sections = [
    { title: "Drawn at random, to measure the words: decide each one", pictures: batch.filter(measuresWords) },
    { title: "Unlike the labelled pictures: is there a new class?", pictures: unlikePictures },
    { title: "Choose pictures, then give them a class", pictures: picturesWithoutSuggestion },
    ...classSections,
  ];
  return sections.filter((section) => section.pictures.length);
}

// Return the audit's findings as sections.
async function fetchCheckSections() {
  const { ready, groups } = await request("findings");
  state.isWaitingForFeatures = !ready;
  return groups.map(({ title, count, pictures, copies }) => ({
    title: `${title} (${formatCount(count)})`,
    pictures,
    button: copies ? KEEP_FIRST_BUTTON : KEEP_REST_BUTTON,
  }));
}

// Replace the sections with the next ones for the open tab.
async function loadSections() {
  loadCount += 1;
  const thisLoad = loadCount;
  const container = byId("groups");
  state.isWaitingForFeatures = false;
  container.ariaBusy = "true";
  // Keys that are pressed while the answer is on its way must not act on the old tiles.
  focusTile(null);
  clearSelection();

  let sections;
  if (state.isCheckTab) {
    container.replaceChildren(createElement("p", { className: "note" }, "Looking through the pictures…"));
    sections = await fetchCheckSections();
  } else {
    sections = await fetchLabelSections();
  }
  if (thisLoad !== loadCount) return;

  if (sections.length) container.replaceChildren(...sections.map(createSection));
  else container.replaceChildren(createElement("p", { className: "note good" }, whyNoSections()));
  container.ariaBusy = "false";
  focusFirstTile();
  scrollTo(0, 0);
  // Progress takes a while to measure and is only informative, so it is not waited for, and may fail.
  if (!state.isCheckTab) refreshProgress().catch(() => {});
}

function whyNoSections() {
  if (!state.isCheckTab) {
    return state.isWaitingForFeatures ? "More pictures come as they get their features." : "Every picture is decided.";
  }
  return state.isWaitingForFeatures ? "The check starts when every picture has its features." : "There is nothing to check.";
}

// Replace the sections with the undecided pictures that are most like this one.
async function loadSimilarPictures(picture) {
  const pictures = await request(`like/${picture.id}`);
  if (!pictures.length) {
    showMessage("No other picture is undecided.");
    return;
  }
  const button = pictures[0].suggested.length ? ACCEPT_REST_BUTTON : null;
  showSearchResult({ title: `Most like ${fileName(picture.path)}`, pictures, button });
}

// Show one section in place of the others, in the Label tab.
function showSearchResult(section) {
  loadCount += 1;
  setTab({ isCheckTab: false });
  if (isLargeViewOpen()) byId("large").close();

  byId("groups").replaceChildren(createSection(section));
  byId("groups").ariaBusy = "false";
  focusFirstTile();
  scrollTo(0, 0);
}

function setTab({ isCheckTab }) {
  state.isCheckTab = isCheckTab;
  byId("tab-label").ariaPressed = String(!isCheckTab);
  byId("tab-check").ariaPressed = String(isCheckTab);
  byId("keep").hidden = !isCheckTab;
}

// Open a tab and load its sections, once the decisions before it are saved.
function openTab({ isCheckTab }) {
  enqueue(() => {
    setTab({ isCheckTab });
    return loadSections();
  });
}
