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

onKeys((event) => {
  // Digits go by their place on the keyboard, since Shift makes other signs of them.
  const digit = /^Digit([1-9])$/.exec(event.code)?.[1];
  const key = digit ? (event.shiftKey ? "Shift+" : "") + digit : event.key.toUpperCase();
  if (key === "O") {
    const step = event.shiftKey ? -1 : 1;
    return objects.at((objects.indexOf(selected) + step) % objects.length)?.querySelector(".jump");
  }
  if (key === "K" || key === "D") return selected?.querySelectorAll(".decide")[key === "K" ? 0 : 1];
  return [...document.querySelectorAll("[data-key]")].find((control) => control.dataset.key === key);
});
document.addEventListener("keydown", (event) => isTyping(event) || viewer?.onKey(event));

// Nothing can be decided before the picture has been seen, or has turned out to be impossible.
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
