// The player, the list and the editor, and the keys and buttons that work them.

const video = $("video");

class Page {
  static NEW_SECONDS = 2;
  recording = 0;
  time = 0;
  selectedId = null;
  edits = new Edits(() => this.draw());
  timeline = new Timeline(this);

  get duration() { return data.recordings[this.recording].duration; }
  get selected() { return this.edits.of(this.recording).find((each) => each.id === this.selectedId); }
  get queue() { return [...this.edits.segments].sort($("order").value === "time" ? byTime : leastSureFirst); }

  open(recording) {
    this.recording = clamp(recording, 0, data.recordings.length - 1);
    this.time = 0;
    this.load(data.recordings[this.recording].links);
    this.timeline.show(0, this.duration);
    this.draw();
  }

  /** Play the first of the links that works. */
  load([link, ...others]) {
    $("missing").hidden = Boolean(link);
    video.onerror = () => this.load(others);
    if (link) video.src = link;
  }

  seek(time) {
    this.time = clamp(time, 0, this.duration);
    // Times are rounded to milliseconds, so the exact time could show the frame before.
    if (video.readyState) video.currentTime = this.time + 0.001;
    this.drawTime();
  }

  step(seconds) {
    this.seek(rounded(this.time + seconds));
    this.timeline.reveal(this.time, this.time);
  }

  togglePlaying() {
    if (video.paused) video.play().catch(() => {}); // It is refused if another video is loaded meanwhile.
    else video.pause();
  }

  select(id) {
    this.selectedId = id;
    this.drawSelection();
    this.timeline.draw();
  }

  goTo(segment) {
    if (!segment) return;
    if (segment.recording !== this.recording) this.open(segment.recording);
    this.seek(segment.start);
    this.timeline.reveal(segment.start, segment.end);
    this.select(segment.id);
  }

  move(places) {
    const { queue } = this;
    const index = queue.findIndex((each) => each.id === this.selectedId);
    this.goTo(queue[clamp(index + places, 0, queue.length - 1)]);
  }

  /** Commit a decision about the selected segment, and go to the next one that is not checked. */
  decide(segments) {
    const { queue } = this;
    const index = queue.findIndex((each) => each.id === this.selectedId);
    this.edits.commit(segments);
    this.goTo([...queue.slice(index + 1), ...queue.slice(0, index)].find((each) => !each.checked));
  }

  accept() {
    const { selected, edits } = this;
    if (selected) this.decide(edits.segments.map((each) => each === selected ? { ...each, checked: true } : each));
  }

  remove() {
    if (this.selected) this.decide(this.edits.segments.filter((each) => each.id !== this.selectedId));
  }

  place(segment) {
    this.selectedId = segment.id;
    this.edits.commit(this.edits.placed(segment));
  }

  relabel(label) {
    if (this.selected && label) this.place({ ...this.selected, label });
  }

  withEdge(segment, edge, time) {
    return { ...segment, [edge]: edge === "start" ? Math.min(time, segment.end - SHORTEST) : time };
  }

  moveEdge(edge, time) {
    if (this.selected && Number.isFinite(time)) this.place(this.withEdge(this.selected, edge, time));
    else this.drawSelection();
  }

  created(start, end, label = this.selected?.label ?? this.edits.classes[0] ?? NONE) {
    return this.edits.create(this.recording, start, end, label);
  }

  /** Add a segment at the playhead. Inside a segment, this splits it. */
  add() {
    const { time, edits, recording } = this;
    const inside = edits.at(recording, time);
    const next = Math.min(this.duration, ...edits.of(recording).map((each) => each.start).filter((start) => start > time));
    const end = inside?.end ?? Math.min(time + Page.NEW_SECONDS, next);
    if (rounded(Math.min(end - time, time - (inside?.start ?? -1))) >= SHORTEST) {
      this.place(this.created(time, end, inside?.label));
    }
  }

  /** A recording without segments has no row in the CSV, so `fit` would learn nothing from it. */
  labelAllNone() {
    if (!this.edits.of(this.recording).length) this.place(this.created(0, this.duration, NONE));
  }

  draw() {
    const { segments, classes, unsaved, canUndo, canRedo } = this.edits;
    const checked = segments.filter((each) => each.checked).length;
    $("status").textContent = `${checked} of ${segments.length} checked${unsaved ? " · not saved" : ""}`;
    $("undo").disabled = !canUndo;
    $("redo").disabled = !canRedo;
    $("recording").value = this.recording;
    $("empty").hidden = segments.length > 0;
    $("all-none").hidden = this.edits.of(this.recording).length > 0;
    $("queue").replaceChildren(...this.queue.map((each) => {
      const place = data.recordings.length > 1 ? ` · ${data.recordings[each.recording].name}` : "";
      const row = element("li", "", element("i", "dot"), element("bdi", "", each.label),
        element("small", "", `${clock(each.start)} – ${clock(each.end)}${place}`),
        element("span", each.checked ? "figure right" : "figure", verdict(each)));
      row.id = `row-${each.id}`;
      row.onclick = () => this.goTo(each);
      return coloured(row, each.label, classes);
    }));
    $("classes").replaceChildren(...classes.map((label) => new Option(label)));
    $("labels").replaceChildren(...[...classes, NONE].map((label, index) => {
      const key = label === NONE ? 0 : index + 1;
      const button = element("button", "", element("i", "dot"), element("bdi", "", label), key < 10 ? element("kbd", "", key) : "");
      button.value = label;
      button.onclick = () => this.relabel(label);
      return coloured(button, label, classes);
    }));
    this.timeline.drawOverview();
    this.select(this.selectedId);
    this.drawTime();
  }

  drawSelection() {
    const { selected } = this;
    $("editor").disabled = !selected;
    $("start").value = selected ? rounded(selected.start) : "";
    $("end").value = selected ? rounded(selected.end) : "";
    for (const button of $("labels").children) button.setAttribute("aria-pressed", button.value === selected?.label);
    $("queue").querySelector(".selected")?.classList.remove("selected");
    const row = $(`row-${selected?.id}`);
    row?.classList.add("selected");
    if (row) { // scrollIntoView would also scroll the video off a narrow screen
      const [box, list] = [row, $("queue")].map((each) => each.getBoundingClientRect());
      $("queue").scrollTop += Math.min(box.top - list.top, 0) + Math.max(box.bottom - list.bottom, 0);
    }
  }

  drawTime() {
    const current = this.edits.at(this.recording, this.time);
    $("clock").textContent = `${clock(this.time)} / ${clock(this.duration)}`;
    $("caption").hidden = !current;
    if (current) coloured($("caption"), current.label, this.edits.classes).textContent = current.label;
    this.timeline.drawPlayhead();
  }

  followPlayback() {
    cancelAnimationFrame(this.animation);
    if (video.paused || !video.readyState) return;
    const { start, span } = this.timeline;
    const [before, edge] = [this.time, start + span];
    this.time = Math.min(video.currentTime, this.duration);
    if (before <= edge && edge < this.time) this.timeline.show(this.time, span);
    this.drawTime();
    this.animation = requestAnimationFrame(() => this.followPlayback());
  }
}

const page = new Page();
const { edits, timeline } = page;

const BUTTONS = {
  play: () => page.togglePlaying(),
  video: () => page.togglePlaying(),
  add: () => page.add(),
  "all-none": () => page.labelAllNone(),
  accept: () => page.accept(),
  delete: () => page.remove(),
  undo: () => page.goTo(edits.undo()),
  redo: () => page.goTo(edits.redo()),
  save: () => edits.save(),
  "zoom-in": () => timeline.zoom(1 / 2, page.time),
  "zoom-out": () => timeline.zoom(2, page.time),
};
const KEYS = {
  " ": BUTTONS.play,
  enter: BUTTONS.accept,
  delete: BUTTONS.delete,
  backspace: BUTTONS.delete,
  a: BUTTONS.add,
  n: BUTTONS["all-none"],
  "+": BUTTONS["zoom-in"],
  "=": BUTTONS["zoom-in"],
  "-": BUTTONS["zoom-out"],
  arrowleft: (event) => page.step(event.shiftKey ? -2 : -0.1),
  arrowright: (event) => page.step(event.shiftKey ? 2 : 0.1),
  arrowup: () => page.move(-1),
  arrowdown: () => page.move(1),
  pageup: () => page.open(page.recording - 1),
  pagedown: () => page.open(page.recording + 1),
  i: () => page.moveEdge("start", page.time),
  o: () => page.moveEdge("end", page.time),
  l: () => $("label").focus(),
  ...Object.fromEntries([..."0123456789"].map((key) => [key, () => page.relabel([NONE, ...edits.classes][key])])),
  "ctrl+z": (event) => (event.shiftKey ? BUTTONS.redo : BUTTONS.undo)(),
  "ctrl+y": BUTTONS.redo,
  "ctrl+s": BUTTONS.save,
};
const FIELDS = {
  recording: (field) => page.open(Number(field.value)),
  order: () => page.draw(),
  speed: (field) => { video.playbackRate = video.defaultPlaybackRate = Number(field.value); },
  file: (field) => field.files.length && page.load([URL.createObjectURL(field.files[0])]),
  start: (field) => page.moveEdge("start", field.valueAsNumber),
  end: (field) => page.moveEdge("end", field.valueAsNumber),
  label: (field) => {
    page.relabel(edits.classNamed(field.value));
    field.value = "";
  },
};

for (const [id, action] of Object.entries(BUTTONS)) $(id).onclick = action;
for (const [id, action] of Object.entries(FIELDS)) {
  $(id).onchange = () => {
    action($(id));
    if (!id.match(/start|end/)) $(id).blur();
  };
}

addEventListener("keydown", (event) => {
  const { target } = event;
  const key = (event.ctrlKey || event.metaKey ? "ctrl+" : "") + event.key?.toLowerCase();
  if (event.altKey || event.isComposing) return;
  if (target.matches("input:not([type=file])")) {
    if (key === "escape") { $("label").value = ""; page.drawSelection(); }
    if (["enter", "escape", "ctrl+s"].includes(key)) target.blur();
    if (key !== "ctrl+s") return;
  }
  if (target.matches("button, summary, select, input") && [" ", "enter"].includes(key)) return;
  if (target.matches("select") && key.startsWith("arrow")) return;
  if (Object.hasOwn(KEYS, key)) {
    event.preventDefault();
    KEYS[key](event);
  }
});
// A click leaves no focus on a button. Otherwise Space and Enter would press that button again.
addEventListener("mousedown", (event) => {
  if (!event.target.closest("button, summary")) return;
  event.preventDefault();
  document.activeElement.blur();
});

video.onloadedmetadata = () => page.seek(page.time);
// Of two seeks in quick succession, Chromium may leave the first one's picture on the screen.
// A request for the next frame makes it draw the current one again.
video.onseeked = () => video.requestVideoFrameCallback?.(() => {});
video.onplaying = video.onpause = video.onemptied = () => {
  $("play").textContent = video.paused ? "Play" : "Pause";
  page.followPlayback();
};

$("recording").append(...data.recordings.map(({ name }, index) => new Option(name, index)));
const first = page.queue.find((each) => !each.checked);
page.open(first?.recording ?? 0);
page.goTo(first);
