const part = (id) => document.getElementById(id);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const number = (value) => value.toLocaleString("en", { maximumSignificantDigits: 4 });
const sureness = (answer) => answer.interval ? `likely ${answer.interval.map(number).join(" to ")}` : percent(answer.probability);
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

// The status decides, because a proxy may answer with a page, or with JSON of its own.
async function ask(route, file, signal) {
  const body = new FormData(), options = { method: "POST", body, headers: headers(), signal };
  body.append("file", file);
  const response = await fetch(route, options).catch(() => {
    throw new Error("the server gave no answer; is it still running?");
  });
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
  const labels = answer.labels ? answer.labels.join(", ") || "No label" : answer.label ?? number(answer.value);
  return (answer.unknown ? "None of these" : labels) + (answer.needs_review ? " (needs review)" : "");
}

function show(file, answer, button) {
  for (const other of part("photos").querySelectorAll("button")) other.setAttribute("aria-current", other === button);
  part("label").textContent = verdict(answer);
  part("detail").textContent = answer.unknown
    ? `${file.name} is unlike the training pictures, so the probabilities below say little.`
    : `${file.name}: ${answer.label ?? number(answer.value)}, ${sureness(answer)}`;
  part("top").replaceChildren();
  part("top").classList.toggle("muted", Boolean(answer.unknown));
  for (const guess of answer.top ?? []) {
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
    const { picture, heat, crop: [left, top, right, bottom] } = await ask("explain?repeat=true", file, signal);
    if (signal.aborted) return;
    part("picture").src = picture;
    part("heat").src = heat;
    part("crop").style.inset = [top, 1 - right, 1 - bottom, left].map(percent).join(" ");
    part("pictures").hidden = false;
    part("drawing").textContent = "";
  } catch (error) {
    if (!signal.aborted) part("drawing").textContent = `There is no heat map: ${error.message}`;
  }
}

async function classify(dropped) {
  drop.abort();
  drawing.abort();
  const { signal } = (drop = new AbortController()), failures = [];
  lastDropped = dropped;
  part("answer").hidden = true;
  part("spoken").textContent = "";
  part("photos").replaceChildren();
  part("photos").hidden = dropped.length < 2;
  tell(dropped.length ? "Looking…" : "That was not a file. Save the photo first, and then drop it.");
  for (const item of dropped) {
    const { file } = item, row = document.createElement("li");
    try {
      const answer = await ask("predict", await checked(item), signal);
      if (signal.aborted) return;
      const button = part("photos").appendChild(row).appendChild(document.createElement("button"));
      button.className = "link";
      button.textContent = `${file.name}: ${verdict(answer)}${answer.unknown ? "" : `, ${sureness(answer)}`}`;
      button.onclick = () => show(file, answer, button);
      part("spoken").append(`${button.textContent}. `);
      if (part("answer").hidden) show(file, answer, button);
    } catch (error) {
      if (signal.aborted) return;
      if (error instanceof NeedsToken) return tell(error.message), part("token").focus();
      failures.push(`${file.name}: ${error.message}`);
      part("photos").append(Object.assign(row, { className: "failed", textContent: failures.at(-1) }));
    }
  }
  if (dropped.length) tell(failures.length > 1 ? `${failures.length} of ${dropped.length} could not be labelled.` : failures.join());
}

part("file").onchange = (event) => {
  const files = [...event.target.files];
  event.target.value = "";
  if (files.length) classify(files.map((file) => ({ file })));
};
part("token")?.addEventListener("keydown", (event) => event.key === "Enter" && lastDropped.length && classify(lastDropped));
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  classify(items.map((item) => ({ file: item.getAsFile(), folder: item.webkitGetAsEntry()?.isDirectory })));
};
