// Searching the undecided pictures by words.

// Ask for some words in the dialog, or say what would allow a search.
function askForWords() {
  if (WHY_NO_WORDS) {
    showMessage(WHY_NO_WORDS);
    return;
  }
  const input = byId("name");

  function search() {
    const text = input.value.trim();
    if (!text) return;
    byId("search").close();
    afterUndo(() => enqueue(() => loadDescribedPictures(text)));
  }

  byId("question").textContent = "Describe the pictures to find, such as: a fox at night";
  byId("matches").replaceChildren(createElement("button", { className: "current", onclick: search }, "Search"));
  input.value = "";
  input.oninput = null;
  input.onkeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    ignoreEvent(event);
    search();
  };
  byId("search").showModal();
}

// Replace the sections with the undecided pictures that these words describe best.
async function loadDescribedPictures(text) {
  // New words take some seconds. Keys that are pressed meanwhile must not act on the old tiles.
  focusTile(null);
  clearSelection();
  showMessage("Searching…");
  const isComplete = state.hasAllFeatures;
  const pictures = await request(`search?${new URLSearchParams({ text })}`);
  if (!pictures.length) {
    showMessage(isComplete ? "No picture is undecided." : "No undecided picture has its features yet.");
    return;
  }
  showSearchResult({ title: `Best matches for “${text}”`, pictures });
  const remark = isComplete ? "" : " Only the pictures that have their features so far were searched.";
  showMessage(`The nearest come first, even if none shows that.${remark}`);
}
