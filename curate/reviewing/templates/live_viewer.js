// The report's viewer, with each slice drawn by the server: in any plane, at any zoom and in any window.
class LiveViewer extends Viewer {
  // Dragging this many pixels doubles the window, or moves the level by one window.
  static WINDOW_DRAG = 200;

  constructor(element, geometry) {
    super(element);
    this.geometry = geometry;
    this.planes = element.querySelector(".plane");
    this.plane = geometry.planes[0];
    // The voxel through which all three planes pass.
    this.point = [...geometry.focus];
    this.windows = new Map();
    this.frame.addEventListener("contextmenu", (event) => event.preventDefault());
    for (const button of element.querySelectorAll(".preset")) {
      button.addEventListener("click", () => this.setWindow(JSON.parse(button.dataset.window ?? "null")));
    }
    this.showPlane();
    const [x, y, width, height] = geometry.opening;
    const side = Math.max(width, height);
    this.home = { x: x + (width - side) / 2, y: y + (height - side) / 2, width: side, height: side };
    this.look(this.home);
  }

  get channel() {
    return this.channels?.selectedIndex ?? 0;
  }

  // Where the centre of a voxel lies on the screen's plane, and the reverse.
  toPlane(voxel) {
    const { down, right, flipped } = this.plane;
    const { spacing } = this.geometry;
    return [(voxel[right] + 0.5) * spacing[right], (voxel[down] + 0.5) * spacing[down] * (flipped ? -1 : 1)];
  }

  toVoxel(x, y) {
    const { axis, down, right, flipped } = this.plane;
    const { spacing, shape } = this.geometry;
    const voxel = [];
    voxel[axis] = this.slider.valueAsNumber;
    voxel[right] = x / spacing[right];
    voxel[down] = (flipped ? -y : y) / spacing[down];
    return voxel.map((index, along) => Math.min(Math.max(Math.floor(index), 0), shape[along] - 1));
  }

  centredOn(voxel, side) {
    const [x, y] = this.toPlane(voxel);
    return { x: x - side / 2, y: y - side / 2, width: side, height: side };
  }

  get widest() {
    const { spacing, shape } = this.geometry;
    return Math.max(this.home.width, ...shape.map((count, axis) => count * spacing[axis]));
  }

  // The middle of the view stays on the image.
  confined(view) {
    const corners = [this.toPlane([0, 0, 0]), this.toPlane(this.geometry.shape.map((count) => count - 1))];
    const [x, y] = [view.x, view.y].map((start, along) => {
      const [low, high] = corners.map((corner) => corner[along]).sort((a, b) => a - b);
      return Math.min(Math.max(start + view.width / 2, low), high) - view.width / 2;
    });
    return { ...view, x, y };
  }

  look(view) {
    super.look(view);
    this.draw();
  }

  showPlane() {
    const { axis, sides } = this.plane;
    this.slider.max = this.geometry.shape[axis] - 1;
    this.slider.value = this.point[axis];
    this.slider.hidden = !this.isVolume;
    for (const [place, side] of this.frame.querySelectorAll(".side").entries()) side.textContent = sides[place] ?? "";
  }

  // The new plane passes through the middle of the view, or through the object that is marked.
  turnTo(index) {
    const { x, y, width } = this.view;
    const moved = this.view !== this.home;
    if (moved && !this.marked) this.point = this.toVoxel(x + width / 2, y + width / 2);
    this.point[this.plane.axis] = this.slider.valueAsNumber;
    this.plane = this.geometry.planes[index];
    this.planes.selectedIndex = index;
    this.showPlane();
    this.home = this.centredOn(this.point, this.home.width);
    this.look(moved ? this.centredOn(this.point, width) : this.home);
  }

  // Show an object with some room around it, and ring it.
  jumpTo(voxel, voxels) {
    const { spacing, shape } = this.geometry;
    const across = voxels ** (shape[0] > 1 ? 1 / 3 : 1 / 2) * spacing[2];
    this.marked = { voxel, radius: Math.max(1.3 * across, 6 * spacing[2]) };
    this.point = [...voxel];
    this.showPlane();
    this.look(this.centredOn(voxel, Math.min(Math.max(8 * this.marked.radius, 48 * spacing[2]), this.widest)));
  }

  ring() {
    if (!this.marked) return "";
    const [x, y] = this.toPlane(this.marked.voxel);
    const { axis } = this.plane;
    const distance = Math.abs(this.marked.voxel[axis] - this.slider.valueAsNumber) * this.geometry.spacing[axis];
    return distance > this.marked.radius ? "" : `<circle class="ring" cx="${x}" cy="${y}" r="${this.marked.radius}"/>`;
  }

  setWindow(window) {
    this.windows.set(this.channel, window);
    this.draw();
  }

  // Only one slice is asked for at a time. If the controls move meanwhile, the newest is asked for next.
  async draw() {
    this.wanted = true;
    if (this.fetching) return;
    this.fetching = true;
    this.element.parentElement.setAttribute("aria-busy", true);
    while (this.wanted) {
      this.wanted = false;
      await this.fetchSlice();
    }
    this.fetching = false;
    this.element.parentElement.setAttribute("aria-busy", false);
  }

  async fetchSlice() {
    const { x, y, width } = this.view;
    const corners = [this.toVoxel(x, y), this.toVoxel(x + width, y + width)];
    const query = new URLSearchParams({
      plane: this.plane.axis,
      start: corners[0].map((index, axis) => Math.min(index, corners[1][axis])),
      stop: corners[0].map((index, axis) => Math.max(index, corners[1][axis]) + 1),
      channel: this.channel,
      window: this.windows.get(this.channel) ?? "",
    });
    const answer = await request(`${ADDRESSES.slice}&${query}`);
    if (!answer) return;
    // The last slice stays until this one's image is decoded, so that stepping does not flicker.
    const next = this.canvas.cloneNode();
    next.innerHTML = answer.slice + this.ring();
    await next.querySelector("image")?.decode?.().catch(() => {});
    this.canvas.replaceChildren(...next.childNodes);
    this.label();
    this.shownWindow = answer.window;
    if (answer.window && !this.wanted) this.showWindow(answer.window);
  }

  showWindow([low, high]) {
    for (const [name, value] of Object.entries({ width: high - low, level: (low + high) / 2 })) {
      const input = this.element.querySelector(`.${name}`);
      if (input !== document.activeElement) input.value = +value.toPrecision(4);
    }
  }

  onInput(event) {
    const { target } = event;
    if (target === this.planes) {
      this.turnTo(target.selectedIndex);
    } else if (target.type === "number") {
      const [width, level] = [".width", ".level"].map((name) => this.element.querySelector(name).valueAsNumber);
      if (width > 0 && Number.isFinite(level)) this.setWindow([level - width / 2, level + width / 2]);
    } else {
      super.onInput(event);
    }
    // A list would otherwise keep the keys that decide.
    if (target.matches("select")) this.frame.focus();
  }

  onWheel(event) {
    if (this.isVolume) return super.onWheel(event);
    event.preventDefault();
    this.zoomAtPointer(event);
  }

  onDrag(event) {
    const RIGHT_BUTTON = 2;
    if (!(event.buttons & RIGHT_BUTTON || event.shiftKey)) return super.onDrag(event);
    if (!this.shownWindow) return;
    const [low, high] = this.windows.get(this.channel) ?? this.shownWindow;
    const width = (high - low) * 2 ** (event.movementX / LiveViewer.WINDOW_DRAG);
    const level = (low + high) / 2 + ((high - low) * event.movementY) / LiveViewer.WINDOW_DRAG;
    this.setWindow([level - width / 2, level + width / 2]);
  }

  // What the reviewer has set, so that it outlasts a decision on the same case.
  get settings() {
    return { plane: this.plane.axis, channel: this.channel, windows: [...this.windows] };
  }

  restore({ plane, channel, windows }) {
    this.windows = new Map(windows);
    if (this.channels) this.channels.selectedIndex = channel;
    if (plane !== this.plane.axis) this.turnTo(plane);
    else this.draw();
  }

  get keys() {
    const keys = { ...super.keys, h: () => this.canvas.classList.toggle("bare") };
    if (this.planes) keys.p = () => this.turnTo((this.plane.axis + 1) % this.geometry.planes.length);
    return keys;
  }
}
