// Without this script the page still reads: each picture stays on its first slice, and links work.
document.documentElement.classList.add("live");

function sortBy(button) {
  const heading = button.closest("th");
  const table = heading.closest("table");
  const direction = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const words = new Intl.Collator("en", { numeric: true });
  const compare = heading.dataset.type === "number" ? (a, b) => a - b : words.compare;
  const rows = [...table.tBodies[0].rows].map((row) => {
    const cell = row.cells[heading.cellIndex];
    return { row, key: cell.dataset.value ?? cell.textContent.trim() };
  });
  // Undefined values go last in either direction.
  rows.sort((a, b) => (a.key === "") - (b.key === "") || direction * compare(a.key, b.key));
  table.tBodies[0].append(...rows.map(({ row }) => row));
  for (const other of table.tHead.querySelectorAll("th")) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("th button")) sortBy(target);
  // A link to a structure opens its table.
  const address = target.closest("a")?.getAttribute("href");
  const destination = address?.startsWith("#") && document.getElementById(address.slice(1));
  if (destination instanceof HTMLDetailsElement) destination.open = true;
});

let openedForPrint = [];
addEventListener("beforeprint", () => {
  openedForPrint = [...document.querySelectorAll("details.prints:not([open])")];
  for (const details of openedForPrint) details.open = true;
});
addEventListener("afterprint", () => {
  for (const details of openedForPrint) details.open = false;
});
