const part = (id) => document.getElementById(id);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
let latest = 0;

function tell(message) {
  part("status").textContent = message;
  part("status").hidden = !message;
}

function show(answer) {
  const labels = answer.labels ? answer.labels.join(", ") || "No label" : answer.label;
  const likeliest = `${answer.label}, ${percent(answer.probability)}`;
  part("label").textContent = answer.unknown ? "None of these" : labels;
  part("detail").textContent = answer.unknown
    ? `${answer.path} is unlike the training pictures. The nearest class is ${likeliest}.`
    : `${answer.path}: ${likeliest}`;
  if (answer.needs_review) part("label").textContent += " (needs review)";
  part("top").replaceChildren();
  for (const guess of answer.top) {
    const row = part("top").insertRow();
    row.insertCell().textContent = guess.label;
    const bar = Object.assign(row.insertCell(), { className: "bar", textContent: percent(guess.probability) });
    bar.style.setProperty("--share", percent(guess.probability));
  }
  part("picture").src = answer.picture;
  part("heat").src = answer.heat;
  part("answer").hidden = false;
}

async function classify(file) {
  if (!file) return;
  const mine = ++latest, body = new FormData();
  body.append("file", file);
  part("answer").hidden = true;
  tell("Looking…");
  let answer;
  try {
    const headers = part("token") ? { Authorization: `Bearer ${part("token").value}` } : {};
    answer = await (await fetch("explain", { method: "POST", body, headers })).json();
  } catch {
    answer = { error: "the server gave no answer; is it still running?" };
  }
  if (mine !== latest) return;
  tell(answer.error ? `${file.name}: ${answer.error}` : "");
  if (!answer.error) show(answer);
}

part("file").onchange = (event) => {
  classify(event.target.files[0]);
  event.target.value = "";
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  classify(event.dataTransfer.files[0]);
};
