// The dialog that asks for a class by name, and its two uses: labelling pictures, and renaming a class.

const MAX_MATCHES = 8;
const NO_HIGHLIGHT = -1;

// Open the dialog, and call `onPick` with the name that the user picks. `describe` gives the text of a name's button.
// With `allowsNewName`, the text as it was typed is offered first, so Enter never takes a longer name by mistake.
function askForClass({ question, allowsNewName, describe = (name) => name, onPick }) {
  const input = byId("name");
  let matches = [];
  let highlighted = NO_HIGHLIGHT;

  function pick(name) {
    byId("search").close();
    onPick(name);
  }

  function renderMatches() {
    const buttons = matches.map((name, index) => {
      const className = index === highlighted ? "current" : "";
      return createElement("button", { className, onclick: () => pick(name) }, describe(name));
    });
    byId("matches").replaceChildren(...buttons);
  }

  function updateMatches() {
    const typed = input.value.normalize().trim();
    matches = matchingClasses(typed);
    if (allowsNewName && typed && !state.classes.includes(typed)) matches.unshift(typed);
    highlighted = allowsNewName && !typed ? NO_HIGHLIGHT : 0;
    renderMatches();
  }

  function handleKey(event) {
    // While an input method is composing, as for Japanese, these keys belong to it.
    if (event.isComposing || !matches.length || !["Enter", "ArrowDown", "ArrowUp"].includes(event.key)) return;
    event.preventDefault();
    event.stopPropagation();
    if (event.key === "Enter") {
      if (highlighted !== NO_HIGHLIGHT) pick(matches[highlighted]);
      return;
    }
    if (event.key === "ArrowDown") highlighted = (highlighted + 1) % matches.length;
    else highlighted = highlighted > 0 ? highlighted - 1 : matches.length - 1;
    renderMatches();
  }

  byId("question").textContent = question;
  input.value = "";
  input.oninput = updateMatches;
  input.onkeydown = handleKey;
  updateMatches();
  byId("search").showModal();
}

// Return the classes that contain the typed text, in any case. An exact match comes first, then one that differs only
// in case, and then the others by how early they contain the text. Among equals, the current tile's suggestions lead.
function matchingClasses(typed) {
  const lowerTyped = typed.toLowerCase();

  function rank(name) {
    if (name === typed) return -2;
    if (name.toLowerCase() === lowerTyped) return -1;
    return name.toLowerCase().indexOf(lowerTyped);
  }

  const suggestions = state.currentTile?.picture.suggested || [];
  const existingSuggestions = suggestions.filter((name) => state.classes.includes(name));
  const names = [...new Set([...existingSuggestions, ...state.classes])];
  const matches = names.filter((name) => name.toLowerCase().includes(lowerTyped));
  return matches.sort((a, b) => rank(a) - rank(b)).slice(0, MAX_MATCHES);
}

// Ask for a class, and give it to the tiles that were chosen when the dialog opened.
function askForLabel() {
  const tiles = targetTiles();
  askForClass({
    question: "Find a class, or name a new one.",
    allowsNewName: true,
    describe: (name) => (state.classes.includes(name) ? name : `New class: ${name}`),
    onPick: (name) => {
      if (tiles.length) giveLabel(name, tiles);
      else showMessage("No picture was chosen, so nothing was saved.", { isError: true });
    },
  });
}

function askForClassToRename() {
  askForClass({ question: "Which class is to be renamed?", allowsNewName: false, onPick: askForNewName });
}

function askForNewName(oldName) {
  askForClass({
    question: `The new name for ${oldName}. The name of another class merges the two.`,
    allowsNewName: true,
    describe: (name) => {
      if (name === oldName) return `Leave it as ${oldName}`;
      return state.classes.includes(name) ? `Merge into ${name}` : `Rename to ${name}`;
    },
    onPick: (name) => {
      if (name !== oldName) renameClass(oldName, name);
    },
  });
}

// Rename a class on the server, as one step that can be undone, and load the pictures again.
function renameClass(oldName, newName) {
  // Until then the digit keys and the suggestions still have the old name, so no key may act on a tile.
  const focusedTile = state.currentTile;
  focusTile(null);

  enqueueSave(async () => {
    let changes;
    try {
      changes = await request("rename", { old: oldName, new: newName });
    } catch (error) {
      focusTile(focusedTile);
      throw error;
    }
    addUndoStep(changes, { isRenaming: true });
    await refreshStatus();
    await loadSections();
    showMessage(`${formatCount(changes.length)} pictures are now ${newName}.`);
  });
}
