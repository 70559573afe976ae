// Sending a photo to the server. Every failure becomes an error whose message can be shown after the photo's name.

const QUERIES = { predict: "words=true", explain: "words=true&repeat=true" };
const TIMEOUT_SECONDS = { predict: 60, explain: 300 };
const TILED_TIMEOUT_SECONDS = 1800; // One picture may make 2,000 tiles, each of which takes a pass of the network.
const MAX_ATTEMPTS = 4; // A request is sent this many times while the server is busy.
const MAX_RETRY_SECONDS = 30; // The page waits no longer between two attempts, whatever the server asks for.
const FORM_OVERHEAD_BYTES = 512; // A multipart form is about this much larger than its file.

const refusalCounts = new Map(); // The server has refused each of these tokens so many times.

// The token is missing or wrong, so there is no use in sending further photos.
class TokenError extends Error {}

// Throw an error if a photo cannot be uploaded. That spares sending a large file only to have it refused.
async function checkUploadable({ file, isFolder }) {
  if (isFolder || !(await isReadable(file))) {
    throw new Error("this is a folder, or cannot be read; open it and drop the photos themselves.");
  }
  const maxBytes = Number(byId("file").dataset.maxBytes);
  if (file.size + FORM_OVERHEAD_BYTES > maxBytes) {
    const size = (file.size / 2 ** 20).toFixed(1);
    const limit = Number((maxBytes / 2 ** 20).toFixed(2)); // Number() drops any zeros at the end.
    throw new Error(`it is too large: ${size} MB, where the server takes up to ${limit} MB.`);
  }
}

// Tell whether a file's first byte can be read.
async function isReadable(file) {
  try {
    await file.slice(0, 1).arrayBuffer();
    return true;
  } catch {
    return false;
  }
}

// Return the server's answer for a file. The route is "predict" or "explain", and the signal can abort the request.
async function requestAnswer(route, file, signal) {
  const response = await postWithRetries(route, file, signal);
  const json = await response.json().catch(() => null);
  if (response.ok && json?.words) return json;
  throw errorForResponse(response, json);
}

// Return the HTML of the model's verdict, or "" if it cannot be had. The requests for photos then tell the user why.
async function requestVerdict() {
  try {
    const response = await fetch("verdict", { method: "POST", headers: authorizationHeaders() });
    const json = await response.json();
    return json.verdict_html ?? "";
  } catch {
    return "";
  }
}

// Return the error for a response that holds no answer.
// The status decides, because a proxy may respond with a page, or with JSON of its own.
function errorForResponse(response, json) {
  if (response.ok) {
    return new Error("the answer did not come from the classifier; a proxy may want you to sign in.");
  }
  if (response.status === 401 && byId("token")) return tokenRefusal();

  // Our server puts its message in `error`. The other places are for proxies.
  const candidates = [json?.error, json?.error?.message, json?.message, json?.detail];
  const message = candidates.find((candidate) => typeof candidate === "string");
  if (response.status === 413) {
    return new Error(message ?? "it is too large for the server, or for a proxy in front of it (413).");
  }
  if (message && json.path) return new Error(message); // Our server adds `path` if the fault is in the picture.

  const summary = `the server, or a proxy in front of it, answered ${response.status}`;
  return new Error(message ? `${summary}: ${message}` : `${summary}.`);
}

// Return the error for a token that is missing or wrong. It says so if the same one was refused before, since a second
// refusal would otherwise look as if nothing had happened.
function tokenRefusal() {
  const token = typedToken();
  if (!token) return new TokenError("This server needs a token. Type it above and press Enter.");
  const count = (refusalCounts.get(token) ?? 0) + 1;
  refusalCounts.set(token, count);
  const tries = count > 1 ? ` (${count} tries)` : "";
  return new TokenError(`That token was not accepted${tries}. Check it and press Enter.`);
}

// Post a file and return the response. While the server is busy, wait and try again.
async function postWithRetries(route, file, signal) {
  const form = new FormData();
  form.append("file", file);
  const options = { method: "POST", body: form, headers: authorizationHeaders() };
  const seconds = "tiled" in byId("file").dataset ? TILED_TIMEOUT_SECONDS : TIMEOUT_SECONDS[route];

  for (let attempt = 1; ; attempt++) {
    const response = await fetchWithTimeout(`${route}?${QUERIES[route]}`, options, seconds, signal);
    if (response.status !== 503) return response;
    if (attempt === MAX_ATTEMPTS) throw new Error("the server is busy; try again in a while.");
    await sleep(Math.min(retrySeconds(response), MAX_RETRY_SECONDS));
  }
}

// Return the response to one request, or throw an error if none comes in time.
async function fetchWithTimeout(url, options, seconds, signal) {
  const timeout = new AbortController();
  setTimeout(() => timeout.abort(), 1000 * seconds);
  const eitherSignal = AbortSignal.any([signal, timeout.signal]);
  try {
    return await fetch(url, { ...options, signal: eitherSignal });
  } catch {
    const howLong = timeout.signal.aborted ? ` in ${seconds} seconds` : "";
    throw new Error(`the server gave no answer${howLong}; is it still running?`);
  }
}

// Return the seconds that a busy server asks us to wait, or else 1. Retry-After holds either seconds or a date.
function retrySeconds(response) {
  const retryAfter = response.headers.get("Retry-After");
  const secondsUntilDate = (Date.parse(retryAfter) - Date.now()) / 1000;
  return Number(retryAfter) || secondsUntilDate || 1;
}

function sleep(seconds) {
  return new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
}

// Return the headers that carry the token, if one has been typed.
function authorizationHeaders() {
  const token = typedToken();
  if (!token) return {};
  const isPrintableAscii = /^[ -~]+$/.test(token);
  if (!isPrintableAscii) {
    throw new TokenError(
      "The token has a character that no token can have, such as a curly quote. Type it again and press Enter.",
    );
  }
  return { Authorization: `Bearer ${token}` };
}

// Return the text in the token's field. The page has that field only if the server asks for a token.
function typedToken() {
  return byId("token")?.value.trim();
}
