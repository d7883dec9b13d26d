"use strict";

// Without this script the page still reads: each picture stays on its worst slice.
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

function refresh(viewer) {
  const slices = [...viewer.querySelectorAll(".slice")];
  const slider = viewer.querySelector("input[type=range]");
  const shown = slices[slider ? slider.valueAsNumber : 0];
  for (const slice of slices) slice.classList.toggle("shown", slice === shown);
  if (slider) {
    slider.setAttribute("aria-valuetext", shown.dataset.title);
    viewer.querySelector("output").textContent = shown.dataset.title;
  }
  for (const box of viewer.querySelectorAll("input[data-layer]")) {
    const parts = [...shown.querySelectorAll(`[data-layer="${box.dataset.layer}"]`)];
    for (const part of parts) part.classList.toggle("off", !box.checked);
    box.closest("label").querySelector("small").textContent = parts.at(-1).dataset.note ?? "";
  }
}

// Pointing at a name, or reaching it by keyboard, fades the other contours.
function spotlight(event) {
  const label = event.target.closest?.(".layers label:not(.everyone)");
  if (!label) return;
  const box = label.querySelector("input");
  const on = event.type === "mouseover" || (event.type === "focusin" && box.matches(":focus-visible"));
  for (const path of label.closest(".viewer").querySelectorAll(".slice [data-layer]")) {
    path.classList.toggle("faded", on && box.checked && path.dataset.layer !== box.dataset.layer);
  }
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("th button")) sortBy(target);
  if (target.matches(".enlarge")) {
    const card = target.closest(".card");
    target.setAttribute("aria-pressed", card.classList.toggle("enlarged"));
    card.scrollIntoView({ block: "nearest" });
  }
});
document.addEventListener("input", ({ target }) => {
  const viewer = target.closest(".viewer");
  for (const path of viewer.querySelectorAll(".faded")) path.classList.remove("faded");
  if (target.closest(".everyone")) {
    for (const box of viewer.querySelectorAll(".names input")) box.checked = target.checked;
  }
  refresh(viewer);
});
for (const type of ["mouseover", "mouseout", "focusin", "focusout"]) document.addEventListener(type, spotlight);

let openedForPrint = [];
addEventListener("beforeprint", () => {
  openedForPrint = [...document.querySelectorAll("details.prints:not([open])")];
  for (const details of openedForPrint) details.open = true;
});
addEventListener("afterprint", () => {
  for (const details of openedForPrint) details.open = false;
});
