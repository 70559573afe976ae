// The dialog that asks for a class by name, and its two uses: labelling pictures, and renaming a class.

const MAX_MATCHES = 8;
const NO_HIGHLIGHT = -1;
const MIN_MISTYPED_LETTERS = 5; // Shorter words that differ in one letter, as "cat" and "car" do, are different words.

// Open the dialog, and call `onPick` with the name that the user picks. `describe` gives the text of a name's button.
// With `allowsNewName`, the typed text is offered too, after the classes that `isNear` takes it to mean.
function askForClass({ question, allowsNewName, isNear = isNearMatch, describe = (name) => name, onPick }) {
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
    const found = matchingClasses(typed);
    const near = found.filter((name) => isNear(typed, name));
    const newNames = allowsNewName && typed && !state.classes.includes(typed) ? [typed] : [];
    matches = [...near, ...newNames, ...found.filter((name) => !near.includes(name))];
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

// Return a name without what people vary in writing it: letter case, accents, and the marks between its words.
function plainName(name) {
  const withoutAccents = name.normalize("NFD").replace(/[\u0300-\u036f]/g, "");
  return withoutAccents.toLowerCase().replace(/(?<=.)[\s_-]+(?=.)/g, " ");
}

function isSameName(typed, name) {
  return plainName(typed).replaceAll(" ", "") === plainName(name).replaceAll(" ", "");
}

// Return whether typed text probably means a class: it is its name, the start of that, or that with one slip.
function isNearMatch(typed, name) {
  if (isSameName(typed, name)) return true;
  const [text, target] = [plainName(typed), plainName(name)];
  // Numbers must be whole and exact, since "class1" and "class11" are not "class10".
  if (target.startsWith(text)) return !(/\d$/.test(text) && /^[\d.]/.test(target.slice(text.length)));

  const [words, targetWords] = [text.split(" "), target.split(" ")];
  if (words.length !== targetWords.length) return false;
  return words.every((word, index) => word === targetWords[index] || isMistyped(word, targetWords[index]));
}

// Return whether a word is another with a letter added, dropped or changed, or two swapped, after the same first letter.
function isMistyped(word, target) {
  const isTooShort = Math.max(word.length, target.length) < MIN_MISTYPED_LETTERS;
  if (isTooShort || word[0] !== target[0] || /\d/.test(word + target)) return false;
  let start = 0;
  while (word[start] === target[start]) start += 1;
  const [rest, targetRest] = [word.slice(start), target.slice(start)];
  const corrections = [rest.slice(1), targetRest[0] + rest, targetRest[0] + rest.slice(1)];
  if (rest.length > 1) corrections.push(rest[1] + rest[0] + rest.slice(2));
  return corrections.includes(targetRest);
}

// Return the classes that contain the typed text or nearly match it, the best match first. Among equals, the current
// tile's suggestions lead.
function matchingClasses(typed) {
  function rank(name) {
    if (name === typed) return -2;
    if (isSameName(typed, name)) return -1;
    const position = plainName(name).indexOf(plainName(typed));
    // A slip comes after the names that start with the text, and before those that only contain it.
    return position < 0 ? 0.5 : position;
  }

  const suggestions = state.currentTile?.picture.suggested || [];
  const existingSuggestions = suggestions.filter((name) => state.classes.includes(name));
  const names = [...new Set([...existingSuggestions, ...state.classes])];
  const matches = names.filter((name) => plainName(name).includes(plainName(typed)) || isNearMatch(typed, name));
  return matches.sort((a, b) => rank(a) - rank(b)).slice(0, MAX_MATCHES);
}

// Ask for a class, and give it to the tiles that were chosen when the dialog opened.
function askForLabel() {
  let tiles = [];
  afterUndo(() => (tiles = targetTiles()));

  function giveName(name) {
    if (!tiles.length) {
      showMessage("No picture was chosen, so nothing was saved.", { isError: true });
      return;
    }
    const isNewClass = !state.classes.includes(name);
    // The dialog may be opened again before the server has told of the class.
    if (isNewClass) state.classes.push(name);
    giveLabel(name, tiles, { isNewClass });
  }

  askForClass({
    question: "Find a class, or name a new one.",
    allowsNewName: true,
    describe: (name) => (state.classes.includes(name) ? name : `New class: ${name}`),
    onPick: (name) => afterUndo(() => giveName(name)),
  });
}

function askForClassToRename() {
  askForClass({ question: "Which class is to be renamed?", allowsNewName: false, onPick: askForNewName });
}

function askForNewName(oldName) {
  askForClass({
    question: `The new name for ${oldName}. The name of another class merges the two.`,
    allowsNewName: true,
    // Enter must neither merge two classes on a likeness, nor refuse to correct this one's spelling.
    isNear: (typed, name) => name === typed || (name !== oldName && isSameName(typed, name)),
    describe: (name) => {
      if (name === oldName) return `Leave it as ${oldName}`;
      return state.classes.includes(name) ? `Merge into ${name}` : `Rename to ${name}`;
    },
    onPick: (name) => {
      if (name !== oldName) afterUndo(() => renameClass(oldName, name));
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
    if (changes.length) showMessage(`${formatCount(changes.length)} pictures are now ${newName}.`);
    else showMessage(`${oldName} had no pictures, and is now ${newName}.`);
  });
}
