// The segments of all recordings, the changes that can be made to them, and the CSV file.
// A segment is {id, recording, start, end, label, score, checked}. It is replaced, never changed in place.

const data = JSON.parse(document.getElementById("data").textContent);
const NONE = data.none;
const SHORTEST = 0.1; // seconds

const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
const rounded = (seconds) => Math.round(seconds * 1000) / 1000;

class Edits {
  #key = `fsar-review-${data.key}`;
  #past = [];
  #future = [];

  constructor(onChange) {
    this.onChange = onChange;
    this.segments = data.recordings
      .flatMap(({ segments }, recording) => segments.map((each) => ({ ...each, recording, checked: false })))
      .map((each, id) => ({ ...each, id }));
    this.saved = this.csv();
    this.#restore();
    addEventListener("storage", (event) => {
      if (event.key !== this.#key) return;
      this.#past.push(this.segments); // The same page was edited in another tab.
      this.#restore();
      onChange();
    });
    addEventListener("beforeunload", (event) => this.unsaved && event.preventDefault());
  }

  get canUndo() { return this.#past.length > 0; }
  get canRedo() { return this.#future.length > 0; }
  get unsaved() { return this.csv() !== this.saved; }

  /** The classifier's classes, then those that the user added. */
  get classes() {
    const added = this.segments.map((each) => each.label).sort();
    return [...new Set([...data.classes, ...added])].filter((label) => label !== NONE);
  }

  /** Return the class that a typed name means, since fsar refuses two spellings of one class. */
  classNamed(name) {
    const tidy = (text) => text.trim().split(/\s+/).join(" ");
    const spelling = (text) => tidy(text.normalize("NFKC").toLowerCase().replaceAll("_", " ").replace(/[.,;]+$/, ""));
    return [NONE, ...this.classes].find((label) => spelling(label) === spelling(tidy(name))) ?? tidy(name);
  }

  of(recording) { return this.segments.filter((each) => each.recording === recording); }

  at(recording, time) { return this.of(recording).find((each) => each.start <= time && time < each.end); }

  /** Return an unfinished segment for `placed`. */
  create(recording, start, end, label) {
    const id = this.segments.reduce((last, each) => Math.max(last, each.id), -1) + 1;
    return { id, recording, start, end, label, score: null };
  }

  /** Return the segments with `segment` put in, and marked as checked. Those that it overlaps give way. */
  placed(segment) {
    const { duration } = data.recordings[segment.recording];
    const start = rounded(clamp(segment.start, 0, duration - SHORTEST));
    const end = rounded(clamp(segment.end, start + SHORTEST, duration));
    const others = this.segments.filter((each) => each.id !== segment.id).flatMap((each) => {
      if (each.recording !== segment.recording || each.end <= start || end <= each.start) return [each];
      const rest = each.start < start ? { ...each, end: start } : { ...each, start: end };
      return rounded(rest.end - rest.start) >= SHORTEST ? [rest] : [];
    });
    return [...others, { ...segment, start, end, checked: true }];
  }

  commit(segments) {
    this.#past.push(this.segments);
    this.#future = [];
    this.#set(segments);
  }

  undo() { return this.#travel(this.#past, this.#future); }
  redo() { return this.#travel(this.#future, this.#past); }

  /** Take one step through the history. Return a segment that it brought back, if there is one. */
  #travel(from, to) {
    if (!from.length) return undefined;
    const before = new Set(this.segments);
    to.push(this.segments);
    this.#set(from.pop());
    return this.segments.findLast((each) => !before.has(each));
  }

  /** As fsar writes it: text that a spreadsheet would run as a formula gets a leading apostrophe. */
  csv() {
    const quoted = (text) => `"${text.replace(/^(?=\t|'*\s*[=+\-@])/, "'").replaceAll('"', '""')}"`;
    const rows = [...this.segments].sort(byTime).map((each) => {
      const cells = { ...each, video: data.recordings[each.recording].path, score: each.checked ? null : each.score };
      return data.columns.map((name) => typeof cells[name] === "string" ? quoted(cells[name]) : cells[name]?.toFixed(3));
    });
    return [data.columns, ...rows].map((row) => `${row.join(",")}\n`).join("");
  }

  save() {
    this.saved = this.csv();
    const file = new Blob(["\ufeff", this.saved], { type: "text/csv" }); // Excel needs the byte order mark.
    Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: data.csvName }).click();
    this.#set(this.segments);
  }

  #set(segments) {
    this.segments = segments;
    const kept = { key: this.#key, time: Date.now(), segments, unsaved: this.unsaved };
    try {
      // Chromium now and then loses the storage of a page that is opened from disk. The tab's history stays.
      history.replaceState(kept, "");
      localStorage.setItem(this.#key, JSON.stringify(kept));
    } catch {
      // The storage is off or full. The browser still warns before the page is closed.
    }
    this.onChange();
  }

  #restore() {
    try {
      const [kept] = [JSON.parse(localStorage.getItem(this.#key)), history.state]
        .filter((each) => each?.key === this.#key)
        .sort((a, b) => b.time - a.time);
      this.segments = kept?.segments ?? this.segments;
      if (!kept?.unsaved) this.saved = this.csv();
    } catch {
      // The storage is off.
    }
  }
}

const byTime = (a, b) => a.recording - b.recording || a.start - b.start;
const leastSureFirst = (a, b) => (a.score ?? 2) - (b.score ?? 2) || byTime(a, b);
