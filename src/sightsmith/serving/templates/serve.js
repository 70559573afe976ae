const part = (id) => document.getElementById(id);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
// A numeric answer's value or an end of its interval, with enough digits to tell the three apart.
function number(value, [low, high]) {
  const magnitude = (size) => Math.floor(Math.log10(Math.abs(size)));
  const needed = value ? Math.max(magnitude(value) + 1, magnitude(value) - magnitude((high - low) / 2) + 2) : 0;
  const notation = value && Math.abs(value) < 1e-4 ? "scientific" : "standard";
  return value.toLocaleString("en", { maximumSignificantDigits: Math.min(15, Math.max(4, needed)), notation });
}
const ends = (interval) => interval.map((end) => number(end, interval)).join(" to ");
const sureness = (answer) => answer.interval ? `likely ${ends(answer.interval)}` : percent(answer.probability);
const SHOWN = 5, TRIES = 4, MOST_WAIT = 30; // classes; and while the server is busy, with the seconds between them
const PATIENCE = { predict: 60, explain: 300 }; // seconds
const FORM_BYTES = 512; // what a form adds to its file
let drop = new AbortController(), drawing = new AbortController(), lastDropped = [];

class NeedsToken extends Error {}

function tell(message) {
  part("status").textContent = message;
  part("status").hidden = !message;
}

function headers() {
  const token = part("token")?.value.trim();
  if (!token) return {};
  if (/[^ -~]/.test(token)) {
    throw new NeedsToken("The token has a character that no token can have, such as a curly quote. Type it again and press Enter.");
  }
  return { Authorization: `Bearer ${token}` };
}

async function send(route, query, file, signal) {
  const body = new FormData(), options = { method: "POST", body, headers: headers() };
  body.append("file", file);
  for (let tries = 1; ; tries++) {
    const late = new AbortController();
    setTimeout(() => late.abort(), 1000 * PATIENCE[route]);
    const response = await fetch(`${route}?${query}`, { ...options, signal: AbortSignal.any([signal, late.signal]) }).catch(() => {
      throw new Error(`the server gave no answer${late.signal.aborted ? ` in ${PATIENCE[route]} seconds` : ""}; is it still running?`);
    });
    if (response.status !== 503) return response;
    if (tries === TRIES) throw new Error("the server is busy; try again in a while.");
    const after = response.headers.get("Retry-After"), seconds = Number(after) || (Date.parse(after) - Date.now()) / 1000 || 1;
    await new Promise((done) => setTimeout(done, 1000 * Math.min(seconds, MOST_WAIT)));
  }
}

// The status decides, because a proxy may answer with a page, or with JSON of its own.
async function ask(route, query, file, signal) {
  const response = await send(route, query, file, signal);
  const answer = await response.json().catch(() => null);
  if (response.ok && Array.isArray(answer?.top ?? answer?.interval)) return answer;
  if (response.status === 401 && part("token")) {
    const asked = part("token").value.trim() ? "That token was not accepted. Check it" : "This server needs a token. Type it above";
    throw new NeedsToken(`${asked} and press Enter.`);
  }
  const said = [answer?.error, answer?.error?.message, answer?.message, answer?.detail].find((text) => typeof text === "string");
  if (response.status === 413) throw new Error(said ?? "it is too large for the server, or for a proxy in front of it (413).");
  if (response.ok) throw new Error("the answer did not come from the classifier; a proxy may want you to sign in.");
  throw new Error(said && answer.path ? said : `the server, or a proxy in front of it, answered ${response.status}${said ? `: ${said}` : "."}`);
}

async function checked({ file, folder }) {
  const most = Number(part("file").dataset.most);
  if (folder || !(await file.slice(0, 1).arrayBuffer().catch(() => null))) {
    throw new Error("this is a folder, or cannot be read; open it and drop the photos themselves.");
  }
  if (file.size + FORM_BYTES > most) {
    throw new Error(`it is too large: ${(file.size / 2 ** 20).toFixed(1)} MB, where the server takes up to ${+(most / 2 ** 20).toFixed(2)} MB.`);
  }
  return file;
}

function verdict(answer) {
  const labels = answer.labels ? answer.labels.join(", ") || "No label" : answer.label ?? number(answer.value, answer.interval);
  return (answer.unknown ? part("answer").dataset.unknownHeading : labels) + (answer.needs_review ? " (needs review)" : "");
}

function inFigures(answer) {
  if (!answer.labels) return `${answer.label ?? number(answer.value, answer.interval)}, ${sureness(answer)}`;
  const own = answer.top.filter((guess) => answer.labels.includes(guess.label));
  return own.map((guess) => `${guess.label} ${percent(guess.probability)}`).join(", ") || "no label";
}

function whyReview(answer) {
  const sure = Number(part("answer").dataset.sure);
  if (answer.unknown) return "it is unlike the training pictures";
  if (sure > 1) return "the model could not show its error target, so every answer goes to one";
  if (answer.labels) return "the model is not sure enough of a yes or a no for some label";
  return answer.probability < sure ? `the model is under ${percent(sure)} sure, which its error target asks for` : "it could be of a class that must not be missed";
}

function show({ file, answer, row }) {
  for (const other of part("photos").querySelectorAll("button")) other.setAttribute("aria-current", other.parentNode === row);
  part("label").textContent = verdict(answer);
  part("detail").textContent = answer.unknown
    ? `${file.name} is unlike the training pictures, ${part("answer").dataset.unknownNote}.`
    : `${file.name}: ${inFigures(answer)}`;
  part("why").textContent = answer.needs_review ? `A person should look at it: ${whyReview(answer)}.` : "";
  part("why").hidden = !answer.needs_review;
  part("top").replaceChildren();
  part("top").classList.toggle("muted", Boolean(answer.unknown));
  for (const guess of (answer.top ?? []).filter((guess, place) => place < SHOWN || answer.labels?.includes(guess.label))) {
    const row = part("top").insertRow();
    row.insertCell().textContent = guess.label;
    const bar = Object.assign(row.insertCell(), { className: "bar", textContent: percent(guess.probability) });
    bar.style.setProperty("--share", percent(guess.probability));
  }
  part("answer").hidden = false;
  draw(file);
}

// The heat map comes after the label. Aborting its request also stops the server's work on it.
async function draw(file) {
  drawing.abort();
  const { signal } = (drawing = new AbortController());
  part("pictures").hidden = true;
  part("drawing").textContent = "Drawing the heat map…";
  try {
    const { picture, heat, crop: [left, top, right, bottom] } = await ask("explain", "repeat=true", file, signal);
    if (signal.aborted) return;
    part("picture").src = picture;
    part("heat").src = heat;
    part("crop").style.inset = [top, 1 - right, 1 - bottom, left].map(percent).join(" ");
    part("crop").hidden = part("cropped").hidden = Math.max(left, top, 1 - right, 1 - bottom) < 0.005;
    part("pictures").hidden = false;
    part("drawing").textContent = "";
  } catch (error) {
    if (!signal.aborted) part("drawing").textContent = `There is no heat map: ${error.message}`;
  }
}

function begin(dropped) {
  drawing.abort();
  lastDropped = dropped.map((item) => ({ ...item, row: document.createElement("li") }));
  part("answer").hidden = true;
  part("spoken").textContent = "";
  part("photos").replaceChildren();
  part("photos").hidden = dropped.length < 2;
  classify(lastDropped);
}

function list(item) {
  const { file, answer, row } = item, button = document.createElement("button");
  const said = answer.unknown ? verdict(answer) : inFigures(answer) + (answer.needs_review ? " (needs review)" : "");
  Object.assign(button, { className: "link", textContent: `${file.name}: ${said}` });
  button.onclick = () => (show(item), part("answer").scrollIntoView({ block: "nearest" }));
  row.className = "";
  row.replaceChildren(button);
  part("spoken").append(`${button.textContent}. `);
}

// Those that have an answer are not sent again.
async function classify(items) {
  drop.abort();
  const { signal } = (drop = new AbortController()), failures = [];
  tell(items.length ? "Looking…" : "That was not a file. Save the photo first, and then drop it.");
  for (const item of items.filter(({ answer }) => !answer)) {
    try {
      const answer = await ask("predict", `top=${part("answer").dataset.listed}`, await checked(item), signal);
      if (signal.aborted) return;
      list(Object.assign(item, { answer }));
    } catch (error) {
      if (signal.aborted) return;
      if (error instanceof NeedsToken) return tell(error.message), part("token").focus();
      failures.push(`${item.file.name}: ${error.message}`);
      Object.assign(item.row, { className: "failed", textContent: failures.at(-1) });
    }
    if (!item.row.isConnected) part("photos").append(item.row);
    if (item.answer && part("answer").hidden) show(item);
  }
  if (items.length) tell(failures.length > 1 ? `${failures.length} of ${items.length} could not be labelled.` : failures.join());
}

part("file").onchange = (event) => {
  const files = [...event.target.files];
  event.target.value = "";
  if (files.length) begin(files.map((file) => ({ file })));
};
part("token")?.addEventListener("keydown", (event) => event.key === "Enter" && lastDropped.length && classify(lastDropped));
document.ondragstart = (event) => event.preventDefault(); // or dropping the page's own picture would pass for a new photo
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  begin(items.map((item) => ({ file: item.getAsFile(), folder: item.webkitGetAsEntry()?.isDirectory })));
};
