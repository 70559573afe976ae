for (const button of document.querySelectorAll("[data-opens]")) {
  button.onclick = () => document.getElementById(button.dataset.opens).showModal();
}
for (const dialog of document.querySelectorAll("dialog")) {
  dialog.onclick = (event) => event.target === dialog && dialog.close();
}
for (const header of document.querySelectorAll(".sortable thead th")) {
  header.onclick = () => {
    const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of header.parentNode.children) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const body = header.closest("table").tBodies[0];
    const names = new Intl.Collator(undefined, { numeric: true });
    const order = (a, b) =>
      a.dataset.value ? a.dataset.value - b.dataset.value : names.compare(a.textContent, b.textContent);
    const missingLast = (a, b) => ("missing" in a.dataset) - ("missing" in b.dataset) || sign * order(a, b);
    const rows = [...body.rows].sort((a, b) => missingLast(a.cells[header.cellIndex], b.cells[header.cellIndex]));
    body.append(...rows);
  };
}
