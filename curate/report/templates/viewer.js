// The viewer of viewer.html. Here it steps through the slices that are in the page; the review app fetches them.
class Viewer {
  // A touchpad sends many small turns, and this many pixels of them make one step.
  static WHEEL_STEP = 40;
  static MAX_ZOOM = 16;

  constructor(element) {
    this.element = element;
    this.frame = element.querySelector(".frame");
    this.canvas = element.querySelector(".canvas");
    this.slider = element.querySelector("input[type=range]");
    this.channels = element.querySelector(".channel");
    // The part of the plane that is on screen, in millimetres or pixels.
    const { x, y, width, height } = this.canvas.viewBox.baseVal;
    this.view = this.home = { x, y, width, height };
    this.turned = 0;

    element.addEventListener("input", (event) => this.onInput(event));
    for (const type of ["mouseover", "mouseout", "focusin", "focusout"]) {
      element.addEventListener(type, (event) => this.spotlight(event));
    }
    element.querySelector(".enlarge")?.addEventListener("click", ({ target }) => this.enlarge(target));
    this.frame.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    this.frame.addEventListener("keydown", (event) => this.onKey(event));
    this.frame.addEventListener("pointerdown", (event) => this.frame.setPointerCapture(event.pointerId));
    this.frame.addEventListener("pointermove", (event) => event.buttons && this.onDrag(event));
    this.frame.addEventListener("dblclick", () => this.look(this.home));
  }

  get isVolume() {
    return this.slider.max !== this.slider.min;
  }

  step(slices) {
    this.slider.valueAsNumber += slices;
    this.draw();
  }

  // Show the slice and the channel that the controls name.
  draw() {
    const channel = this.channels?.selectedIndex ?? 0;
    for (const [index, slice] of this.canvas.querySelectorAll(".slice").entries()) {
      slice.classList.toggle("shown", index === this.slider.valueAsNumber);
      for (const [place, image] of slice.querySelectorAll("image").entries()) {
        image.classList.toggle("off", place !== channel);
      }
    }
    if (this.channels) this.element.querySelector(".window").textContent = this.channels.selectedOptions[0].dataset.window;
    this.label();
  }

  // Bring the captions and the legend into line with the slice that is shown.
  label() {
    const slice = this.canvas.querySelector(".shown");
    this.slider.setAttribute("aria-valuetext", slice.dataset.title);
    this.frame.querySelector("output").textContent = slice.dataset.title;
    this.frame.querySelector(".warning").textContent = slice.dataset.warning;
    for (const box of this.element.querySelectorAll("input[data-layer]")) {
      const parts = [...slice.querySelectorAll(`[data-layer="${box.dataset.layer}"]`)];
      for (const part of parts) part.classList.toggle("off", !box.checked);
      box.closest("label").querySelector("small").textContent = parts.at(-1).dataset.note ?? "";
    }
  }

  look(view) {
    this.view = view;
    this.canvas.setAttribute("viewBox", `${view.x} ${view.y} ${view.width} ${view.height}`);
    this.frame.classList.toggle("zoomed", view.width < this.home.width);
    const scale = this.frame.querySelector(".scale");
    const power = 10 ** Math.floor(Math.log10(view.width / 4));
    const length = power * ([5, 2].find((step) => step * power <= view.width / 4) ?? 1);
    scale.style.width = `${(100 * length) / view.width}%`;
    scale.textContent = `${+length.toPrecision(1)} ${scale.dataset.unit}`;
  }

  // The widest view, and the view after it has been moved. Nothing is drawn beyond the first one.
  get widest() {
    return this.home.width;
  }

  confined({ x, y, width, height }) {
    const within = (value, start, room) => Math.min(Math.max(value, start), start + room);
    const { home } = this;
    return { x: within(x, home.x, home.width - width), y: within(y, home.y, home.height - height), width, height };
  }

  // Magnify about a point that is given as shares of the frame's width and height.
  zoom(factor, across = 0.5, down = 0.5) {
    const { view } = this;
    const width = Math.min(Math.max(view.width / factor, this.home.width / Viewer.MAX_ZOOM), this.widest);
    const height = (view.height * width) / view.width;
    const x = view.x + across * (view.width - width);
    const y = view.y + down * (view.height - height);
    this.look(this.confined({ x, y, width, height }));
  }

  zoomAtPointer(event) {
    const box = this.frame.getBoundingClientRect();
    const factor = Math.exp(-Math.max(-30, Math.min(event.deltaY, 30)) / 130);
    this.zoom(factor, (event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height);
  }

  onWheel(event) {
    if (event.ctrlKey || event.metaKey) {
      this.zoomAtPointer(event);
    } else if (this.isVolume) {
      this.turned += event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? event.deltaY : event.deltaY * Viewer.WHEEL_STEP;
      if (Math.abs(this.turned) >= Viewer.WHEEL_STEP) {
        this.step(Math.sign(this.turned));
        this.turned = 0;
      }
    } else {
      return;
    }
    event.preventDefault();
  }

  onDrag(event) {
    const { view } = this;
    const scale = view.width / this.frame.clientWidth;
    this.look(this.confined({ ...view, x: view.x - event.movementX * scale, y: view.y - event.movementY * scale }));
  }

  // What each key does.
  get keys() {
    const steps = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1, PageDown: 5, PageUp: -5 };
    const keys = { "+": () => this.zoom(1.25), "=": () => this.zoom(1.25), "-": () => this.zoom(0.8), 0: () => this.look(this.home) };
    if (this.isVolume) for (const [key, slices] of Object.entries(steps)) keys[key] = () => this.step(slices);
    if (this.channels) keys.c = () => this.nextChannel();
    return keys;
  }

  onKey(event) {
    const action = this.keys[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) return;
    event.preventDefault();
    action();
  }

  nextChannel() {
    this.channels.selectedIndex = (this.channels.selectedIndex + 1) % this.channels.length;
    this.draw();
  }

  onInput({ target }) {
    for (const path of this.canvas.querySelectorAll(".faded")) path.classList.remove("faded");
    if (target.closest(".everyone")) {
      for (const box of this.element.querySelectorAll(".names input")) box.checked = target.checked;
    }
    if (target.type === "checkbox") this.label();
    else this.draw();
  }

  // Pointing at a name, or reaching it by keyboard, fades the other contours.
  spotlight(event) {
    const box = event.target.closest(".layers label")?.querySelector("input[data-layer]");
    if (!box) return;
    const on = event.type === "mouseover" || (event.type === "focusin" && box.matches(":focus-visible"));
    for (const path of this.canvas.querySelectorAll("[data-layer]")) {
      path.classList.toggle("faded", on && box.checked && path.dataset.layer !== box.dataset.layer);
    }
  }

  enlarge(button) {
    button.setAttribute("aria-pressed", this.element.closest(".card").classList.toggle("enlarged"));
    this.element.querySelector("figure").scrollIntoView({ block: "nearest" });
  }
}
