const part = (id) => document.getElementById(id);
const percent = (share) => `${Math.round(100 * share)}%`;
const number = (count) => count.toLocaleString("en");
const tiles = () => [...document.querySelectorAll(".tile")];
const names = new Intl.Collator(undefined, { numeric: true });
let classes = []; // every name, in the order first met, so that the digits keep their meaning
let checking = false, current = null, blind = false, loads = 0, queue = Promise.resolve();
const steps = JSON.parse(sessionStorage.getItem(document.title) || "[]"); // that can be undone

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function tell(message, failed = false) {
  Object.assign(part("message"), { textContent: message, className: failed ? "failed" : "" });
}

async function ask(path, body) {
  const sent = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, sent).catch(() => {
    throw new Error("The server gives no answer. Run the same command again; nothing saved before is lost.");
  });
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(answer.error || `The server answered ${response.status}.`);
  return answer;
}

// Work is done in turn, so that quick keys are saved in the order in which they were pressed.
function inTurn(work, failure = "Not saved. ") {
  queue = queue.then(work).catch((error) => tell(failure + error.message, true));
}

// Deciding

function decide(pairs) {
  if (!pairs.length) return;
  for (const [tile] of pairs) tile.dataset.touched = "yes";
  for (const tile of tiles()) tile.ariaSelected = "false";
  const all = tiles(), place = all.indexOf(current);
  focus([...all.slice(place), ...all].find((tile) => !tile.dataset.touched) || current);
  inTurn(async () => {
    const changes = pairs.map(([tile, now]) => {
      const { id, decision } = tile.picture;
      return { id, was: decision, now: now || [decision[0], "checked"] };
    });
    try {
      remember(await save(changes));
      await showCounts();
    } catch (error) {
      for (const [tile] of pairs) if (!tile.classList.contains("decided")) delete tile.dataset.touched;
      throw error;
    }
    if (!checking && tiles().every((tile) => tile.classList.contains("decided"))) await load();
  });
}

async function save(changes) {
  const { stale } = await ask("decide", changes), count = Object.keys(stale).length;
  show(changes.map((change) => ({ ...change, now: stale[change.id] || change.now })));
  tell(count ? `${count} of these had been decided otherwise in another tab, and that stands.` : "Saved.", count > 0);
  return changes.filter((change) => !stale[change.id]);
}

function remember(changes) {
  if (changes.length) steps.push(changes);
  part("undo").disabled = !steps.length;
  sessionStorage.setItem(document.title, JSON.stringify(steps.filter((step) => step.length <= 200).slice(-100)));
}

function undo() {
  inTurn(async () => {
    if (!steps.length) return;
    const back = await save(steps.at(-1).map(({ id, was, now }) => ({ id, was: now, now: was })));
    steps.pop();
    remember([]);
    await showCounts();
    const tile = tiles().find((tile) => back.some((change) => change.id === tile.picture.id));
    if (!back.length) return;
    if (tile) focus(tile);
    else if (back.length <= 200) {
      const again = back.map(({ id, now }) => ({ id, decision: now, path: "" }));
      part("groups").prepend(group({ title: "Undone", pictures: again }));
      focus(tiles()[0]);
    }
    tell("Undone.");
  });
}

function chosen() {
  const selected = tiles().filter((tile) => tile.ariaSelected === "true");
  return selected.length ? selected : current ? [current] : [];
}

const suggestion = (tile) => tile.picture.suggested?.[0];
const give = (label) => decide(chosen().map((tile) => [tile, [label, checking ? "checked" : "person"]]));
const confirmed = (some) => some.filter(suggestion).map((tile) => [tile, [suggestion(tile), checking ? "checked" : "confirmed"]]);

// Showing

function show(changes) {
  const now = new Map(changes.map((change) => [change.id, change.now]));
  for (const tile of tiles().filter((tile) => now.has(tile.picture.id))) {
    tile.picture.decision = now.get(tile.picture.id);
    caption(tile);
  }
}

function caption(tile) {
  const { decision: [label, source], note } = tile.picture;
  const decided = source === "left out" || (checking ? source === "checked" : Boolean(label));
  tile.classList.toggle("decided", decided);
  if (decided) tile.dataset.touched = "yes";
  else delete tile.dataset.touched;
  const offered = suggestion(tile) && !decided ? `${label ? " → " : ""}${suggestion(tile)}?` : "";
  const text = source === "left out" ? "left out" : label || (decided ? "kept" : "");
  tile.querySelector("span").replaceChildren(make("b", {}, (decided ? "✓ " : "") + text), offered, note ? ` ${note}` : "");
}

function tileOf(picture) {
  const image = make("img", { src: `pictures/${picture.id}`, alt: "", loading: "lazy", draggable: false });
  const name = make("small", {}, picture.path.split("/").at(-1));
  const tile = make("figure", { className: "tile", tabIndex: -1, title: picture.path, picture }, image, make("figcaption", {}, make("span"), name));
  Object.assign(tile, { role: "option", ariaSelected: "false" });
  tile.onclick = () => (focus(tile), toggle(tile));
  tile.ondblclick = enlarge;
  caption(tile);
  return tile;
}

// `action` is a button's text, and what it decides for the group's tiles that are neither decided nor selected.
function group({ title, pictures, action }) {
  const own = pictures.map(tileOf), heading = make("div", {}, make("h2", {}, title));
  if (action) heading.append(make("button", { onclick: () => decide(action[1](own.filter((tile) => !tile.dataset.touched && tile.ariaSelected !== "true"))) }, action[0]));
  return make("section", {}, heading, make("div", { className: "gallery", role: "listbox", ariaLabel: title, ariaMultiSelectable: "true" }, ...own));
}

async function toLabel() {
  const byTitle = new Map(), unlike = [], open = [];
  for (const picture of await ask("next")) {
    const [first] = picture.suggested;
    if (first && picture.reason !== "unlike" && !byTitle.has(first)) byTitle.set(first, []);
    (picture.reason === "unlike" ? unlike : first ? byTitle.get(first) : open).push(picture);
  }
  const suggested = [...byTitle].sort((a, b) => b[1].length - a[1].length);
  return [
    { title: "Unlike the labelled pictures: is there a new class?", pictures: unlike },
    { title: "Choose pictures, then give them a class", pictures: open },
    ...suggested.map(([title, pictures]) => ({ title, pictures, action: ["Accept the rest", confirmed] })),
  ].filter((group) => group.pictures.length);
}

async function toCheck() {
  const { ready, groups } = await ask("findings");
  blind = !ready;
  const keepAll = ["Keep the rest as they are", (some) => some.map((tile) => [tile, null])];
  const keepOne = ["Keep only the first", (some) => some.map((tile, place) => [tile, place ? ["", "left out"] : null])];
  return groups.map((one) => ({ ...one, title: `${one.title} (${number(one.count)})`, action: one.copies ? keepOne : keepAll }));
}

async function load() {
  const mine = ++loads;
  blind = false;
  part("groups").ariaBusy = "true";
  if (checking) part("groups").replaceChildren(make("p", { className: "note" }, "Looking through the pictures…"));
  const groups = await (checking ? toCheck() : toLabel());
  if (mine !== loads) return;
  const empty = blind ? "The check starts when every picture has its features." : checking ? "There is nothing to check." : "Every picture is decided.";
  part("groups").replaceChildren(...(groups.length ? groups.map(group) : [make("p", { className: "note good" }, empty)]));
  part("groups").ariaBusy = "false";
  focus(tiles()[0] || null);
  scrollTo(0, 0);
  if (!checking) showProgress().catch(() => {});
}

async function showCounts() {
  const counts = await ask("counts"), present = new Map(counts.classes);
  classes = [...new Set([...classes.filter((name) => present.has(name)), ...[...present.keys()].sort(names.compare)])];
  const buttons = classes.slice(0, 9).map((name, place) =>
    make("button", { onclick: () => give(name), title: `${number(present.get(name))} pictures` }, make("kbd", {}, place + 1), ` ${name}`));
  part("classes").replaceChildren(...buttons);
  const others = { "left out": counts.left_out, unreadable: counts.unreadable };
  part("counts").textContent = [
    `${number(counts.labelled)} of ${number(counts.total)} pictures are labelled, in ${number(classes.length)} classes`,
    ...Object.entries(others).filter(([, count]) => count).map(([kind, count]) => `${number(count)} ${kind}`),
    ...(counts.failure ? [`features stopped: ${counts.failure}`] : counts.computed < 1 ? [`features ${percent(counts.computed)} computed`] : []),
  ].join(" · ");
  return counts;
}

async function showProgress() {
  const { accuracy, change } = await ask("progress");
  const scored = accuracy
    ? `Held-out accuracy is ${percent(accuracy.top1)} (${accuracy.interval.map(percent).join(" to ")}), on ${number(accuracy.count)} pictures that were not chosen for being hard.`
    : "Accuracy is shown once ten randomly drawn pictures have labels.";
  const helps = change && ` The last ${number(change.labels)} labels changed ${percent(change.share)} of the suggestions, so more labels ${change.helps ? "still help" : "will add little"}.`;
  part("progress").textContent = scored + (helps || "");
}

async function watchFeatures() {
  const counts = await showCounts().catch(() => ({ computed: 0 }));
  if (counts.computed < 1 && !counts.failure) setTimeout(watchFeatures, 2000);
  else if (blind) inTurn(load, "");
}

// Moving about

function focus(tile) {
  current?.classList.remove("current");
  current = tile;
  tile?.classList.add("current");
  if (part("large").open) tile ? fillLarge() : part("large").close();
  else if (!part("search").open) tile?.focus();
}

function toggle(tile) {
  if (tile) tile.ariaSelected = String(tile.ariaSelected !== "true");
}

function move(step, byRow) {
  const all = tiles(), place = all.indexOf(current), box = (tile) => tile.getBoundingClientRect();
  if (!byRow || !current) return focus(all[place + step] || current);
  const beyond = (step > 0 ? all.slice(place) : all.slice(0, place).reverse()).filter((tile) => box(tile).top !== box(current).top);
  const row = beyond.filter((tile) => box(tile).top === box(beyond[0]).top);
  const offset = (tile) => Math.abs(box(tile).left - box(current).left);
  focus(row.sort((a, b) => offset(a) - offset(b))[0] || current);
}

function fillLarge() {
  part("large").querySelector("img").src = `pictures/${current.picture.id}?large=true`;
  part("large").querySelector("p").textContent = `${current.querySelector("span").textContent}  ${current.picture.path}`;
}

function enlarge() {
  if (part("large").open) return part("large").close();
  if (!current) return;
  fillLarge();
  part("large").showModal();
}

// Asks for a class by search. With `mayBeNew`, what was typed is offered as a new one.
function search(question, mayBeNew, then) {
  let matches = [], place = 0;
  const pick = (name) => (part("search").close(), then(name));
  const draw = () => part("matches").replaceChildren(...matches.map((name, index) =>
    make("button", { className: index === place ? "current" : "", onclick: () => pick(name) }, classes.includes(name) ? name : `New class: ${name}`)));
  const filter = () => {
    const typed = part("name").value.normalize().trim(), lower = typed.toLowerCase();
    const rank = (name) => (name === typed ? -2 : name.toLowerCase() === lower ? -1 : name.toLowerCase().indexOf(lower));
    const likely = [...new Set([...(current?.picture.suggested || []), ...classes])].filter((name) => classes.includes(name));
    matches = likely.filter((name) => name.toLowerCase().includes(lower)).sort((a, b) => rank(a) - rank(b)).slice(0, 8);
    if (mayBeNew && typed && !classes.includes(typed)) matches.push(typed);
    place = 0;
    draw();
  };
  Object.assign(part("name"), { value: "", oninput: filter });
  part("name").onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing || !matches.length || !(step || event.key === "Enter")) return;
    event.preventDefault();
    event.stopPropagation();
    if (!step) return pick(matches[place]);
    place = (place + step + matches.length) % matches.length;
    draw();
  };
  part("question").textContent = question;
  filter();
  part("search").showModal();
}

function rename() {
  search("Which class is to be renamed?", false, (old) =>
    search(`The new name for ${old}. The name of another class merges the two.`, true, (name) =>
      inTurn(async () => {
        const changes = await ask("rename", { old, new: name });
        classes = classes.map((own) => (own === old ? name : own));
        remember(changes);
        await showCounts();
        await load();
        tell(`${number(changes.length)} pictures are now ${name}.`);
      })));
}

function changeTab(toChecking) {
  inTurn(() => {
    checking = toChecking;
    part("tab-label").ariaPressed = String(!checking);
    part("tab-check").ariaPressed = String(checking);
    part("keep").hidden = !checking;
    return load();
  }, "");
}

const actions = {
  find: () => current && search("Find a class, or name a new one.", true, give),
  keep: () => checking && decide(chosen().map((tile) => [tile, null])),
  "drop-out": () => decide(chosen().map((tile) => [tile, ["", "left out"]])),
  view: enlarge,
  undo,
  rename,
  next: () => inTurn(load, ""),
  "tab-label": () => changeTab(false),
  "tab-check": () => changeTab(true),
};
for (const [id, action] of Object.entries(actions)) part(id).onclick = action;

const keys = {
  "/": actions.find, k: actions.keep, x: actions["drop-out"], v: enlarge, u: undo, r: rename, n: actions.next,
  c: () => changeTab(!checking),
  a: () => current?.closest("section").querySelector("button")?.click(),
  s: () => current?.parentNode.querySelectorAll(".tile:not([data-touched])").forEach((tile) => (tile.ariaSelected = "true")),
  " ": () => toggle(current),
  Enter: () => decide(confirmed(chosen())),
  Escape: () => (part("large").open ? enlarge() : tiles().forEach((tile) => (tile.ariaSelected = "false"))),
  ArrowLeft: () => move(-1), ArrowRight: () => move(1), ArrowUp: () => move(-1, true), ArrowDown: () => move(1, true),
};
document.onkeydown = (event) => {
  const pressed = ["Enter", " "].includes(event.key) && event.target.closest("button, summary") && !part("large").open;
  if (part("search").open || event.altKey || pressed) return;
  const digit = /^[1-9]$/.test(event.key) && classes[event.key - 1];
  const action = event.ctrlKey || event.metaKey ? event.key === "z" && undo : digit ? () => give(digit) : keys[event.key];
  if (!action) return;
  event.preventDefault();
  action();
};

remember([]);
inTurn(load, "");
watchFeatures();
