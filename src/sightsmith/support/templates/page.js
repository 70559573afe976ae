// What every page can do: open dialogs, and sort tables.

// A button with data-opens="ID" opens the dialog of that id.
for (const button of document.querySelectorAll("[data-opens]")) {
  button.onclick = () => document.getElementById(button.dataset.opens).showModal();
}

// A click on the backdrop has the dialog itself as its target, and closes it.
for (const dialog of document.querySelectorAll("dialog")) {
  dialog.onclick = (event) => {
    if (event.target === dialog) dialog.close();
  };
}

// In a table of class "sortable", a click on a header sorts by that column, and a second click reverses the order.
for (const header of document.querySelectorAll(".sortable thead th")) {
  header.onclick = () => sortTableByHeader(header);
}

// Sort a table's rows by one column. Cells with data-value compare by that number, and others by their text.
// Cells with data-missing come last in either direction.
function sortTableByHeader(header) {
  const ascending = header.getAttribute("aria-sort") !== "ascending";
  for (const other of header.parentNode.children) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", ascending ? "ascending" : "descending");

  const collator = new Intl.Collator(undefined, { numeric: true }); // puts "class 2" before "class 10"
  function compareRows(rowA, rowB) {
    const a = rowA.cells[header.cellIndex];
    const b = rowB.cells[header.cellIndex];
    const aIsMissing = "missing" in a.dataset;
    const bIsMissing = "missing" in b.dataset;
    if (aIsMissing !== bIsMissing) return aIsMissing ? 1 : -1;
    const order = a.dataset.value ? a.dataset.value - b.dataset.value : collator.compare(a.textContent, b.textContent);
    return ascending ? order : -order;
  }

  const body = header.closest("table").tBodies[0];
  body.append(...[...body.rows].sort(compareRows));
}
