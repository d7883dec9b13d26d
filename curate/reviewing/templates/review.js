const objects = [...document.querySelectorAll("#objects tr")];
const dialog = document.querySelector("dialog");
const wholeCase = document.querySelector("#whole-case");
const stay = document.querySelector("#stay");
const query = new URLSearchParams(location.search);
let viewer = null;
let selected = null;

for (const box of [wholeCase, stay].filter(Boolean)) {
  box.checked = sessionStorage.getItem(box.id) === "true";
  box.addEventListener("change", () => sessionStorage.setItem(box.id, box.checked));
}

addEventListener("pagehide", () => {
  if (viewer) sessionStorage.setItem("viewer", JSON.stringify({ name: query.get("name"), ...viewer.settings }));
});

function decide(values) {
  change(ADDRESSES.decide, { whole_case: Boolean(wholeCase?.checked), stay: stay.checked, ...values });
}

function select(row) {
  if (!row || !viewer) return;
  selected?.removeAttribute("aria-selected");
  selected = row;
  // K and D are about the object that is selected.
  for (const button of document.querySelectorAll("#objects [data-key]")) delete button.dataset.key;
  for (const [place, button] of row.querySelectorAll(".decide").entries()) button.dataset.key = "KD"[place];
  row.setAttribute("aria-selected", true);
  row.scrollIntoView({ block: "nearest" });
  viewer.jumpTo(JSON.parse(row.dataset.voxel), Number(row.dataset.voxels));
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest(".decide");
  if (!button) return select(target.closest("#objects tr"));
  const values = JSON.parse(button.dataset.decision);
  if (values.action !== "send-back") return decide(values);
  dialog.querySelector("select").value = values.rater;
  dialog.returnValue = "";
  dialog.showModal();
});

dialog.addEventListener("close", () => {
  const fields = Object.fromEntries(new FormData(dialog.querySelector("form")));
  if (dialog.returnValue === "send") decide({ action: "send-back", ...fields });
});

for (const button of document.querySelectorAll("[data-step]")) {
  const step = Number(button.dataset.step);
  button.addEventListener("click", () => select(objects.at((objects.indexOf(selected) + step) % objects.length)));
}
document.addEventListener("keydown", (event) => isTyping(event) || viewer?.onKey(event));

// No consensus can be changed or accepted before the picture has been seen, or has turned out to be impossible.
async function start() {
  const picture = document.querySelector("#picture");
  const answer = await request(ADDRESSES.viewer);
  picture.innerHTML = answer?.viewer ?? "";
  if (answer) viewer = new LiveViewer(picture.firstElementChild, answer.geometry);
  else picture.setAttribute("aria-busy", false);
  const earlier = JSON.parse(sessionStorage.getItem("viewer"));
  if (earlier?.name === query.get("name")) viewer?.restore(earlier);
  for (const button of document.querySelectorAll(".decide")) {
    button.disabled = !answer && !["exclude", "send-back"].includes(JSON.parse(button.dataset.decision).action);
  }
  select(objects.find((row) => String(JSON.parse(row.dataset.voxel)) === query.get("object")));

  const thumbnail = document.querySelector(".thumbnail");
  if (thumbnail) thumbnail.innerHTML = (await request(thumbnail.dataset.address))?.thumbnail ?? "";
}
start();
