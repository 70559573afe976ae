const part = (id) => document.getElementById(id);
const percent = (share) => `${Math.round(100 * share)}%`;
const number = (count) => count.toLocaleString("en");
const tiles = () => [...document.querySelectorAll(".tile")];
let classes = [], digits = [];
let checking = false, current = null, blind = false, loads = 0, countings = 0, shown = 0, queue = Promise.resolve();
let spent = false; // every picture shown has just been decided, so keys typed ahead have none to act on
const stored = `review ${part("groups").dataset.key}`;
let { steps, noticed } = JSON.parse(sessionStorage.getItem(stored)) || { steps: [] }; // steps can be undone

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
  if (!response.ok) throw Object.assign(new Error(answer.error || `The server answered ${response.status}.`), { gone: answer.gone });
  return answer;
}

// Work is done in turn, so that quick keys are saved in the order in which they were pressed.
function inTurn(work, failure = "Not saved. ") {
  queue = queue.then(work).catch((error) => tell(failure + error.message, true));
}

// Deciding

// Each pair is a tile and its decision, or null to keep the tile's label.
function decide(pairs) {
  if (!pairs.length) return void (spent && checking && tell("Every picture here is decided; choose one to change it."));
  for (const [tile, now] of pairs) tile.dataset.touched = now?.[1] || "checked";
  for (const tile of part("large").open ? [current] : tiles()) tile.ariaSelected = "false";
  const all = tiles(), place = Math.max(0, all.indexOf(current));
  const next = [...all.slice(place), ...all].find((tile) => !tile.dataset.touched);
  focus(next || (checking ? current : null));
  spent = !next;
  inTurn(async () => {
    const changes = pairs.map(([{ picture }, now]) => ({ id: picture.id, was: picture.decision, now: now || [picture.label, "checked"] }));
    try {
      remember(await save(changes));
    } catch (error) {
      for (const [tile] of pairs) caption(tile);
      if (spent) focus(pairs[0][0]);
      throw error;
    }
    await showCounts().catch(() => {});
    if (!checking && tiles().every((tile) => tile.classList.contains("decided"))) await load().catch((error) => tell(error.message, true));
  });
}

async function save(changes) {
  const { stale, edited = [], gone = [] } = await ask("decide", changes), count = Object.keys(stale).length;
  show(changes.map((change) => ({ ...change, now: stale[change.id] || change.now })));
  if (gone.length) await load();
  const causes = [
    [edited.length, "had been changed in the table by another program, such as a spreadsheet, and that stands"],
    [gone.length, "had been moved or deleted, so nothing was saved for them"],
    [count - edited.length - gone.length, "had been decided otherwise in another tab, and that stands"],
  ];
  tell(causes.filter(([some]) => some).map(([some, why]) => `${number(some)} of these ${why}.`).join(" ") || "Saved.", count > 0);
  return changes.filter((change) => !stale[change.id]);
}

// A step lists the ids under each change, so that the largest merge fits in the browser's storage.
function remember(changes, renamed = false) {
  const ids = {};
  for (const { id, was, now } of changes) (ids[JSON.stringify([was, now])] ??= []).push(id);
  if (changes.length) steps.push({ ids, renamed });
  part("undo").disabled = !steps.length;
  // Where they do not fit, the oldest go, so Undo never passes over a step.
  for (let count = 100; count >= 0; count = count ? count >> 1 : -1) {
    try {
      return sessionStorage.setItem(stored, JSON.stringify({ steps: count ? steps.slice(-count) : [], noticed }));
    } catch {}
  }
}

function undo() {
  inTurn(async () => {
    if (!steps.length) return;
    const step = steps.at(-1), forget = () => (steps.splice(steps.indexOf(step), 1), remember([]));
    const changes = Object.entries(step.ids).flatMap(([change, ids]) => {
      const [now, was] = JSON.parse(change);
      return ids.map((id) => ({ id, was, now }));
    });
    const back = await save(changes).catch((error) => {
      if (error.gone) forget();
      throw error;
    });
    forget();
    await showCounts().catch(() => {});
    if (!back.length) return;
    const ids = new Set(back.map((change) => change.id)), tile = tiles().find((tile) => ids.has(tile.picture.id));
    if (step.renamed) await load();
    else if (tile) focus(tile);
    else if (back.length <= 200) {
      const again = back.map(({ id, was, now }) => ({ id, decision: now, label: was[0], path: "" }));
      part("groups").prepend(group({ title: "Undone", pictures: again }));
      focus(tiles()[0]);
    }
    if (back.length === changes.length) tell("Undone.");
  });
}

function chosen(evenIfSpent = false) {
  const selected = part("large").open ? [] : tiles().filter((tile) => tile.ariaSelected === "true");
  return selected.length ? selected : current && (evenIfSpent || !spent) ? [current] : [];
}

const suggestion = (tile) => tile.picture.suggested?.[0];
const give = (label, some = chosen()) => decide(some.map((tile) => [tile, [label, checking ? "checked" : "person"]]));
const rest = (some) => some.filter((tile) => !tile.dataset.touched && tile.ariaSelected !== "true");
const confirmed = (some) => some.filter(suggestion).map((tile) => [tile, [suggestion(tile), checking ? "checked" : "confirmed"]]);

// Showing

function show(changes) {
  const now = new Map(changes.map((change) => [change.id, change.now]));
  for (const tile of tiles().filter((tile) => now.has(tile.picture.id))) {
    tile.picture.decision = now.get(tile.picture.id);
    caption(tile);
  }
  if (part("large").open) fillLarge();
}

function caption(tile) {
  const { decision: [label, source], note } = tile.picture;
  const decided = source === "left out" || (checking ? source === "checked" : Boolean(label));
  tile.picture.label = source === "left out" ? tile.picture.label || "" : label; // which Keep gives back
  tile.classList.toggle("decided", decided);
  if (decided) tile.dataset.touched = source;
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

// `action` is a button's text, and what it decides, given the group's tiles.
function group({ title, pictures, action }) {
  const own = pictures.map(tileOf), heading = make("div", {}, make("h2", {}, title));
  if (action) heading.append(make("button", { onclick: () => decide(action[1](own)) }, action[0]));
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
    ...suggested.map(([title, pictures]) => ({ title, pictures, action: ["Accept the rest", (own) => confirmed(rest(own))] })),
  ].filter((group) => group.pictures.length);
}

async function toCheck() {
  const { ready, groups } = await ask("findings");
  blind = !ready;
  const keepAll = ["Keep the rest as they are", (own) => rest(own).map((tile) => [tile, null])];
  const keepOne = ["Keep only the first", (own) => own.filter((tile) => tile.dataset.touched !== "left out").map((tile, place) => [tile, place ? ["", "left out"] : null])];
  return groups.map((one) => ({ ...one, title: `${one.title} (${number(one.count)})`, action: one.copies ? keepOne : keepAll }));
}

async function load() {
  const mine = ++loads;
  blind = false;
  part("groups").ariaBusy = "true";
  focus(null);
  for (const tile of tiles()) tile.ariaSelected = "false";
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

async function showLike({ id, path }) {
  const pictures = await ask(`like/${id}`);
  if (!pictures.length) return tell("No other picture is undecided.");
  ++loads;
  setTab(false);
  if (part("large").open) part("large").close();
  const action = pictures[0].suggested.length ? ["Accept the rest", (own) => confirmed(rest(own))] : null;
  part("groups").replaceChildren(group({ title: `Most like ${path.split("/").at(-1)}`, pictures, action }));
  focus(tiles()[0]);
  scrollTo(0, 0);
}

async function showCounts() {
  const mine = ++countings, complain = (problems) => part("problems").replaceChildren(...problems.map((text) => make("p", { className: "note" }, text)));
  const counts = await ask("counts").catch((error) => {
    complain([error.message]);
    throw error;
  });
  if (mine < shown) return counts;
  shown = mine;
  const present = new Map(counts.classes), { notice } = counts;
  classes = [...present.keys()];
  if (JSON.stringify(digits) !== JSON.stringify(counts.digits)) {
    digits = counts.digits;
    part("classes").replaceChildren(...digits.flatMap((name, place) =>
      name === null ? [] : make("button", { onclick: () => give(name), value: name }, make("kbd", {}, place + 1), ` ${name}`)));
  }
  for (const button of part("classes").children) button.title = `${number(present.get(button.value))} pictures`;
  if (part("problems").textContent !== counts.problems.join("")) complain(counts.problems);
  if (notice && notice.id !== noticed) {
    noticed = notice.id;
    part("notice").firstChild.textContent = notice.text;
    part("notice").hidden = false;
    part("remove").hidden = !notice.changes.length;
    part("remove").onclick = () =>
      inTurn(async () => {
        remember(await save(notice.changes.map(({ id, was, now }) => ({ id, was: now, now: was }))));
        part("notice").hidden = true;
        await showCounts();
      });
    remember([]);
  }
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

// The table and the folders may change at any time, and the features come in.
async function watch() {
  const counts = await showCounts().catch(() => null);
  const open = counts && counts.total - counts.labelled - counts.left_out - counts.unreadable;
  if (counts && !tiles().length && (checking ? blind && counts.computed === 1 : open > 0)) inTurn(() => tiles().length || load(), "");
  setTimeout(watch, 2000);
}

// Moving about

function focus(tile) {
  current?.classList.remove("current");
  current = tile;
  spent = false;
  tile?.classList.add("current");
  if (part("large").open) tile ? fillLarge() : part("large").close();
  else if (!part("search").open) tile?.focus();
}

function toggle(tile) {
  if (tile) tile.ariaSelected = String(tile.ariaSelected !== "true");
}

function move(step, byRow) {
  const all = tiles(), place = all.indexOf(current), box = (tile) => tile.getBoundingClientRect();
  if (!current) return focus(all.at(step > 0 ? 0 : -1) || null);
  if (!byRow) return focus(all[place + step] || current);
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
  spent = false;
  fillLarge();
  part("large").showModal();
}

// Asks for a class by search. `caption` words each choice; with it, Enter takes the name just as it was typed.
function search(question, caption, then) {
  let matches = [], place = 0;
  const pick = (name) => (part("search").close(), then(name));
  const draw = () => part("matches").replaceChildren(...matches.map((name, index) =>
    make("button", { className: index === place ? "current" : "", onclick: () => pick(name) }, caption ? caption(name) : name)));
  const filter = () => {
    const typed = part("name").value.normalize().trim(), lower = typed.toLowerCase();
    const rank = (name) => (name === typed ? -2 : name.toLowerCase() === lower ? -1 : name.toLowerCase().indexOf(lower));
    const likely = [...new Set([...(current?.picture.suggested || []), ...classes])].filter((name) => classes.includes(name));
    matches = likely.filter((name) => name.toLowerCase().includes(lower)).sort((a, b) => rank(a) - rank(b)).slice(0, 8);
    if (caption && typed && !classes.includes(typed)) matches.unshift(typed);
    place = caption && !typed ? -1 : 0;
    draw();
  };
  Object.assign(part("name"), { value: "", oninput: filter });
  part("name").onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing || !matches.length || !(step || event.key === "Enter")) return;
    event.preventDefault();
    event.stopPropagation();
    if (!step) return void (place >= 0 && pick(matches[place]));
    place = ((place < 0 && step < 0 ? 0 : place) + step + matches.length) % matches.length;
    draw();
  };
  part("question").textContent = question;
  filter();
  part("search").showModal();
}

function rename() {
  search("Which class is to be renamed?", null, (old) => {
    const caption = (name) => (name === old ? `Leave it as ${old}` : classes.includes(name) ? `Merge into ${name}` : `Rename to ${name}`);
    search(`The new name for ${old}. The name of another class merges the two.`, caption, (name) => {
      if (name === old) return;
      const from = current;
      focus(null); // the digits and the suggestions still have the old name
      inTurn(async () => {
        const changes = await ask("rename", { old, new: name }).catch((error) => {
          focus(from);
          throw error;
        });
        remember(changes, true);
        await showCounts();
        await load();
        tell(`${number(changes.length)} pictures are now ${name}.`);
      });
    });
  });
}

function setTab(toChecking) {
  checking = toChecking;
  part("tab-label").ariaPressed = String(!checking);
  part("tab-check").ariaPressed = String(checking);
  part("keep").hidden = !checking;
}

const changeTab = (toChecking) => inTurn(() => (setTab(toChecking), load()), "");

const actions = {
  find: () => {
    const some = chosen();
    search("Find a class, or name a new one.", (name) => (classes.includes(name) ? name : `New class: ${name}`), (name) =>
      some.length ? give(name, some) : tell("No picture was chosen, so nothing was saved.", true));
  },
  keep: () => checking && decide(chosen(true).map((tile) => [tile, null])),
  "drop-out": () => decide(chosen().map((tile) => [tile, ["", "left out"]])),
  view: enlarge,
  like: () => {
    const picture = current?.picture;
    if (picture) inTurn(() => showLike(picture), "");
  },
  undo,
  rename,
  next: () => inTurn(load, ""),
  "tab-label": () => changeTab(false),
  "tab-check": () => changeTab(true),
};
for (const [id, action] of Object.entries(actions)) part(id).onclick = () => action();
part("dismiss").onclick = () => (part("notice").hidden = true);

const keys = {
  "/": actions.find, k: actions.keep, x: actions["drop-out"], v: enlarge, m: actions.like, u: undo, r: rename, n: actions.next,
  c: () => changeTab(!checking),
  a: () => !part("large").open && current?.closest("section").querySelector("button")?.click(),
  s: () => current?.parentNode.querySelectorAll(".tile:not([data-touched])").forEach((tile) => (tile.ariaSelected = "true")),
  " ": () => toggle(current),
  Enter: () => decide(confirmed(chosen())),
  Escape: () => (part("large").open ? enlarge() : tiles().forEach((tile) => (tile.ariaSelected = "false"))),
  ArrowLeft: () => move(-1), ArrowRight: () => move(1), ArrowUp: () => move(-1, true), ArrowDown: () => move(1, true),
};
document.onkeydown = (event) => {
  const pressed = ["Enter", " "].includes(event.key) && event.target.closest("button, summary") && !part("large").open;
  if (part("search").open || event.altKey || pressed) return;
  const digit = /^[1-9]$/.test(event.key) && digits[event.key - 1];
  const action = event.ctrlKey || event.metaKey ? event.key === "z" && undo : digit ? () => give(digit) : keys[event.key];
  if (!action) return;
  event.preventDefault();
  action();
};

remember([]);
inTurn(() => showCounts().then(load), "");
watch();
