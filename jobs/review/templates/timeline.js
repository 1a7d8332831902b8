// Draws a stretch of one recording with its segments, under it the whole recording, and handles the pointer there.

const $ = (id) => document.getElementById(id);

/** Strings among the children become text, never HTML. */
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

const PALETTE = ["#2f66e0", "#c9560c", "#12855a", "#8a4fd3", "#cf3668", "#0b7f99", "#94700a", "#5b7d12", "#96503c"];

function coloured(node, label, classes) {
  const index = classes.indexOf(label);
  node.style.setProperty("--colour", index < 0 ? "#6f7888" : PALETTE[index] ?? `hsl(${index * 137.5} 45% 38%)`);
  return node;
}

/** Format seconds as 1:05.2 or 1:01:05.2. */
function clock(seconds, decimals = 1) {
  const text = new Date(Math.round(seconds * 10) * 100).toISOString().slice(14, decimals ? 21 : 19);
  const hours = Math.floor((seconds + 0.05) / 3600);
  return hours ? `${hours}:${text}` : text.replace(/^0/, "");
}

const verdict = (segment) => segment.checked ? "✓" : `${Math.round(100 * segment.score)}%`;

class Timeline {
  static TICKS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600];
  static DRAG_PIXELS = 4;

  /** `page` gives the recording, the time and the selection, and carries out what the user asks for. */
  constructor(page) {
    this.page = page;
    $("timeline").onpointerdown = (event) => event.button || this.#press(event);
    $("overview").onpointerdown = (event) => {
      const move = (at) => this.show(this.#fraction(at) * page.duration - this.span / 2, this.span);
      move(event);
      this.#follow(event, move);
    };
    $("timeline").addEventListener("wheel", (event) => {
      event.preventDefault();
      if (event.ctrlKey || event.metaKey) this.zoom(1.005 ** clamp(event.deltaY, -100, 100), this.#time(event));
      else this.show(this.start + this.span * (event.deltaX + event.deltaY) / 1000, this.span);
    }, { passive: false });
    addEventListener("resize", () => this.draw());
  }

  show(start, span) {
    this.span = Math.min(Math.max(span, 2), this.page.duration);
    this.start = clamp(start, 0, this.page.duration - this.span);
    this.draw();
  }

  zoom(factor, around) {
    const span = Math.min(Math.max(this.span * factor, 2), this.page.duration);
    this.show(around - span * clamp((around - this.start) / this.span, 0, 1), span);
  }

  /** Bring a stretch into view. If it would be too narrow to drag, zoom in. */
  reveal(start, end) {
    const span = end > start && (end - start) * 60 < this.span ? (end - start) * 15 : this.span;
    if (span < this.span || start < this.start || end > this.start + span) {
      this.show(start - Math.max(span - (end - start), span / 10) / 2, span);
    }
  }

  drawOverview() {
    const { edits, recording, duration } = this.page;
    const { classes } = edits;
    $("marks").replaceChildren(...edits.of(recording).map((each) =>
      this.#between(coloured(element("i", ""), each.label, classes), each.start / duration, each.end / duration)));
  }

  draw(segments = this.page.edits.segments) {
    const { edits, recording, duration, selectedId } = this.page;
    const { classes } = edits;
    const x = (time) => (time - this.start) / this.span;
    const visible = segments.filter((each) => each.recording === recording && x(each.end) > 0 && x(each.start) < 1);
    $("lane").replaceChildren(...visible.map((each) => {
      const block = element("div", "segment", element("bdi", "", each.label), element("small", "", verdict(each)));
      for (const edge of ["start", "end"].filter((name) => Math.abs(x(each[name]) - 0.5) < 0.501)) {
        block.appendChild(element("i", "edge")).dataset.edge = edge;
      }
      block.classList.toggle("selected", each.id === selectedId);
      block.dataset.id = each.id;
      block.title = `${each.label}, ${clock(each.start)} to ${clock(each.end)}`;
      return this.#between(coloured(block, each.label, classes), Math.max(x(each.start), 0), Math.min(x(each.end), 1));
    }));
    const step = Timeline.TICKS.find((seconds) => seconds / this.span * $("lane").clientWidth >= 70) ?? this.span;
    $("ruler").replaceChildren();
    for (let index = Math.ceil(this.start / step); x(index * step) < 0.98; index++) {
      $("ruler").appendChild(element("span", "", clock(index * step, step < 1))).style.left = `${100 * x(index * step)}%`;
    }
    this.#between($("view"), this.start / duration, (this.start + this.span) / duration);
    this.drawPlayhead();
  }

  drawPlayhead() { $("playhead").style.left = `${100 * (this.page.time - this.start) / this.span}%`; }

  #between(node, from, to) {
    Object.assign(node.style, { left: `${100 * from}%`, width: `${100 * (to - from)}%` });
    return node;
  }

  #fraction(event) {
    const box = $("lane").getBoundingClientRect();
    return clamp((event.clientX - box.left) / box.width, 0, 1);
  }

  #time(event) { return this.start + this.span * this.#fraction(event); }

  /** A click seeks and selects. A drag moves an edge, adds a segment in a gap, and elsewhere moves the playhead. */
  #press(press) {
    const { page } = this;
    const id = press.target.closest(".segment")?.dataset.id;
    const segment = page.edits.segments.find((each) => String(each.id) === id);
    const { edge } = press.target.dataset;
    const adds = press.target === $("lane");
    const pressed = this.#time(press);
    let draft;
    document.activeElement.blur(); // This applies what was typed to the segment that was selected until now.
    page.seek(edge ? segment[edge] : pressed);
    if (segment) page.select(segment.id);
    this.#follow(press, (move) => {
      if (!draft && Math.abs(move.clientX - press.clientX) < Timeline.DRAG_PIXELS) return;
      const time = this.#time(move) + (edge ? segment[edge] - pressed : 0);
      if (edge) draft = page.withEdge(page.selected, edge, time);
      if (adds) draft = page.created(Math.min(pressed, time), Math.max(pressed, time));
      page.seek(time);
      if (draft) this.draw(page.edits.placed(draft));
    }, () => draft && page.place(draft));
  }

  #follow(press, onMove, onRelease = () => {}) {
    const target = press.currentTarget;
    target.setPointerCapture(press.pointerId);
    target.onpointermove = onMove;
    target.onpointerup = target.onpointercancel = (event) => {
      target.onpointermove = target.onpointerup = target.onpointercancel = null;
      if (event.type === "pointerup") onRelease();
      this.draw();
    };
  }
}
