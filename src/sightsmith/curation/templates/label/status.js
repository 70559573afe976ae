// Showing the state of the review: the counts, the class buttons, problems, notices and progress.

const POLL_MILLISECONDS = 2000;

// Requests for the counts are numbered, so that a slow answer does not replace a newer one.
let statusRequestCount = 0;
let shownStatusRequest = 0;

// Fetch the counts, show them, and return them. A failure is shown among the problems, and thrown.
async function refreshStatus() {
  statusRequestCount += 1;
  const thisRequest = statusRequestCount;
  let counts;
  try {
    counts = await request("counts");
  } catch (error) {
    showProblems([error.message]);
    throw error;
  }
  if (thisRequest < shownStatusRequest) return counts;
  shownStatusRequest = thisRequest;

  const classSizes = new Map(counts.classes);
  state.classes = [...classSizes.keys()];
  showClassButtons(counts.digits, classSizes);
  if (byId("problems").textContent !== counts.problems.join("")) showProblems(counts.problems);
  if (counts.notice && counts.notice.id !== stored.noticed) showNotice(counts.notice);
  byId("counts").textContent = describeCounts(counts);
  return counts;
}

// Do the same, but return null after a failure, for callers to whom the counts are not essential.
function tryToRefreshStatus() {
  return refreshStatus().catch(() => null);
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
      buttons.push(createElement("button", { value: name, onclick: () => giveLabel(name) }, key, ` ${name}`));
    }
    byId("classes").replaceChildren(...buttons);
  }
  for (const button of byId("classes").children) button.title = `${formatCount(classSizes.get(button.value))} pictures`;
}

// Show what the server has changed unasked. If it wrote decisions back, offer to remove them again.
function showNotice(notice) {
  byId("notice").firstElementChild.textContent = notice.text;
  byId("notice").hidden = false;
  byId("remove").hidden = !notice.changes.length;
  byId("remove").onclick = () => enqueueSave(() => reverseNotice(notice));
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
  const parts = [`${labelled}, in ${formatCount(counts.classes.length)} classes`];
  if (counts.left_out) parts.push(`${formatCount(counts.left_out)} left out`);
  if (counts.unreadable) parts.push(`${formatCount(counts.unreadable)} unreadable`);
  if (counts.failure) parts.push(`features stopped: ${counts.failure}`);
  else if (counts.computed < 1) parts.push(`features ${formatPercent(counts.computed)} computed`);
  return parts.join(" · ");
}

// Fetch and show the held-out accuracy, and whether more labels would help.
async function refreshProgress() {
  const { accuracy, change } = await request("progress");
  let text = "Accuracy is shown once ten randomly drawn pictures have labels.";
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
