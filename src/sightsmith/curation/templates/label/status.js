// Showing the state of the review: the counts, the class buttons, problems, notices and progress.

const POLL_MILLISECONDS = 2000;

// Requests for the counts are numbered, so that a slow answer does not replace a newer one.
let statusRequestCount = 0;
let shownStatusRequest = 0;
// The server's count of the decisions that other programs have changed, as it was when the ticks were last updated.
let shownExternalEdits = 0;

// Fetch the counts, show them, and return them. A failure is shown among the problems, and thrown.
async function refreshStatus() {
  statusRequestCount += 1;
  const thisRequest = statusRequestCount;
  let counts;
  try {
    counts = await request("counts");
  } catch (error) {
    state.isServerFailing = true;
    showProblems([error.message]);
    throw error;
  }
  if (thisRequest < shownStatusRequest) return counts;
  shownStatusRequest = thisRequest;

  const classSizes = new Map(counts.classes);
  state.classes = [...classSizes.keys()];
  state.hasAllFeatures = counts.computed === 1;
  showClassButtons(counts.digits, classSizes);
  if (byId("problems").textContent !== counts.problems.join("")) showProblems(counts.problems);
  if (counts.notice && counts.notice.id !== stored.noticed) showNotice(counts.notice);
  byId("counts").textContent = describeCounts(counts);
  if (state.isServerFailing) recoverFromFailure();
  if (counts.external_edits !== shownExternalEdits) enqueue(updateTicks);
  shownExternalEdits = counts.external_edits;
  return counts;
}

// Do the same, but return null after a failure, for callers to whom the counts are not essential.
function tryToRefreshStatus() {
  return refreshStatus().catch(() => null);
}

// Take away the last error, now that the server answers again, and fetch what could not be fetched meanwhile.
function recoverFromFailure() {
  state.isServerFailing = false;
  if (byId("message").classList.contains("failed")) showMessage("You can go on. Only pictures with a tick are saved.");
  for (const tile of allTiles()) {
    const image = tile.querySelector("img");
    if (image.complete && !image.naturalWidth) image.src = addressOf(tile.picture);
  }
  enqueue(async () => {
    if (byId("groups").ariaBusy === "true") await loadSections();
  });
}

// Make the tiles with a tick show what the table says now. The others stay as the user saw them, so that the server
// refuses a key which would overrule an edit in the table.
async function updateTicks() {
  const ids = [...document.querySelectorAll(".tile.decided")].map((tile) => tile.picture.id);
  if (!ids.length) return;
  const pictures = await request("entries", ids);
  const versions = new Map(pictures.map(({ id, version }) => [id, version]));
  for (const tile of allTiles()) {
    if (versions.has(tile.picture.id)) showVersion(tile, versions.get(tile.picture.id));
  }
  showDecisions(new Map(pictures.map(({ id, decision }) => [id, decision])));
}

function showProblems(problems) {
  byId("problems").replaceChildren(...problems.map((text) => createElement("p", { className: "note" }, text)));
}

// Show a button for each class that has a digit key. They are made anew only when they change, to keep the focus.
function showClassButtons(digitClasses, classSizes) {
  if (JSON.stringify(digitClasses) !== JSON.stringify(state.digitClasses)) {
    state.digitClasses = digitClasses;
    const buttons = [];
    for (const [index, name] of digitClasses.entries()) {
      if (name === null) continue;
      const key = createElement("kbd", {}, index + 1);
      const onclick = () => afterUndo(() => giveLabel(name));
      buttons.push(createElement("button", { value: name, onclick }, key, ` ${name}`));
    }
    byId("classes").replaceChildren(...buttons);
  }
  for (const button of byId("classes").children) button.title = `${formatCount(classSizes.get(button.value))} pictures`;
}

// Show what the server has changed unasked. If it changed decisions, offer to reverse that.
function showNotice(notice) {
  byId("notice").firstElementChild.textContent = notice.text;
  byId("notice").hidden = false;
  byId("remove").hidden = !notice.changes.length;
  byId("remove").textContent = notice.button;
  byId("remove").onclick = () => afterUndo(() => enqueueSave(() => reverseNotice(notice)));
  stored.noticed = notice.id;
  storeHistory();
}

async function reverseNotice(notice) {
  addUndoStep(await saveChanges(notice.changes.map(reverseChange)));
  hideNotice();
  await refreshStatus();
}

function hideNotice() {
  byId("notice").hidden = true;
}

// Return the line of counts at the top of the page.
function describeCounts(counts) {
  const labelled = `${formatCount(counts.labelled)} of ${formatCount(counts.total)} pictures are labelled`;
  const labelledClasses = counts.classes.filter(([, size]) => size > 0);
  const parts = [`${labelled}, in ${formatCount(labelledClasses.length)} classes`];
  if (counts.left_out) parts.push(`${formatCount(counts.left_out)} left out`);
  if (counts.unreadable) parts.push(`${formatCount(counts.unreadable)} unreadable`);
  if (counts.failure) parts.push(`features stopped: ${counts.failure}`);
  else if (counts.computed < 1) parts.push(`features ${formatPercent(counts.computed)} computed`);
  return parts.join(" · ");
}

// Fetch and show the held-out accuracy, whether more labels would help, and how good any words are.
async function refreshProgress() {
  const { accuracy, change, words } = await request("progress");
  if (words) Object.assign(byId("words"), { textContent: words.text, className: words.is_poor ? "note" : "soft", hidden: false });

  let text = "Accuracy is shown once ten randomly drawn pictures have labels.";
  if (words) text = "The accuracy of the suggestions, which also learn from your labels, is shown from 40 labels on.";
  if (accuracy) {
    const interval = accuracy.interval.map(formatPercent).join(" to ");
    text = `Held-out accuracy is ${formatPercent(accuracy.top1)} (${interval}), `;
    text += `on ${formatCount(accuracy.count)} pictures that were not chosen for being hard.`;
  }
  if (change) {
    const share = formatPercent(change.share);
    text += ` The last ${formatCount(change.labels)} labels changed ${share} of the suggestions, `;
    text += change.helps ? "so more labels still help." : "so more labels will add little.";
  }
  byId("progress").textContent = text;
}

// Keep the status up to date, since the table and the folders may change at any time, and features keep coming in.
// An empty page is filled as soon as there is something to show.
async function pollStatus() {
  const counts = await tryToRefreshStatus();
  if (counts && !allTiles().length && hasPicturesToShow(counts)) {
    enqueue(async () => {
      // A task that was ahead in the queue may have filled the page meanwhile.
      if (!allTiles().length) await loadSections();
    });
  }
  setTimeout(pollStatus, POLL_MILLISECONDS);
}

function hasPicturesToShow(counts) {
  if (state.isCheckTab) return state.isWaitingForFeatures && counts.computed === 1;
  const undecidedCount = counts.total - counts.labelled - counts.left_out - counts.unreadable;
  return undecidedCount > 0;
}
