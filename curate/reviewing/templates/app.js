function complain(text) {
  document.querySelector(".problem").textContent = text;
}

// Return the server's answer, or show its complaint and return null. With values, the request is a POST.
async function request(address, values) {
  const post = values && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(values) };
  try {
    const response = await fetch(address, post);
    const answer = await response.json();
    if (response.ok) return answer;
    complain(answer.problem);
  } catch {
    complain("The app does not answer. If curate review has stopped, start it again and open the link that it prints.");
  }
  return null;
}

// Post a change, and go where the server says. Nothing more is posted meanwhile, so that a key counts once.
async function change(address, values) {
  if (document.body.classList.contains("changing")) return;
  document.body.classList.add("changing");
  const answer = await request(address, values);
  if (answer) location.assign(answer.next);
  else document.body.classList.remove("changing");
}

// A page that the Back button restores would show decisions as they were.
addEventListener("pageshow", (event) => event.persisted && location.reload());

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-post]");
  if (button) change(button.dataset.post, {});
});

function isTyping(event) {
  return event.target.closest?.("dialog, select, input:not([type=checkbox], [type=range])");
}

// A key presses the control that has it as its data-key. A key that is held down does so only once.
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat || isTyping(event)) return;
  // Digits go by their place on the keyboard, since Shift makes other signs of them.
  const key = /^Digit([1-9])$/.exec(event.code)?.[1] ?? event.key.toUpperCase();
  const controlFor = (name) => document.querySelector(`[data-key="${CSS.escape(name)}"]`);
  const control = (event.shiftKey && controlFor(`Shift+${key}`)) || controlFor(key);
  if (!control) return;
  event.preventDefault();
  control.click();
});
