// What the annotator can do with the open case: choose tools, add a slice, finish or discard one, and go on.

import { ask } from "./dom.js";
import { Sheet, unlisted } from "./sheet.js";
import { site } from "./site.js";
import { BRUSH_MM, Tools, pen } from "./tools.js";
import { capital } from "./words.js";

export const TOOLS = [
  ["brush", "Brush", "B", "Drag to paint the class."],
  ["eraser", "Eraser", "E", "Drag to remove labels."],
  ["polygon", "Polygon", "P", "Trace an outline, or click its corners and then the first again."],
  ["fill", "Fill", "F", "Click a region to give it the class, or inside a closed outline."],
];

/** `sheets` are the case's slices that are on the list, by number. `home` is the last of them that was on show. */
export class Editor {
  hint = "";
  isBusy = false;

  constructor(view, sheets) {
    Object.assign(this, { view, sheets });
    this.tools = new Tools(view, () => (this.isBusy ? null : this.sheet), (hint) => {
      this.hint = hint;
      view.changed();
    });
    let [z, tool] = [view.cursor[2], view.shown.tool];
    this.home = this.sheet ?? [...sheets.values()][0];
    view.addEventListener("change", () => {
      if (z === view.cursor[2] && tool === view.shown.tool) return;
      [z, tool, this.hint, this.home] = [view.cursor[2], view.shown.tool, "", this.sheet ?? this.home];
      this.tools.corners = [];
    });
  }

  get number() {
    return this.view.numbered(2, this.view.cursor[2]);
  }

  get sheet() {
    return this.sheets.get(this.number);
  }

  add() {
    this.sheets.set(this.number, (this.home = new Sheet(this.view, unlisted(this.number))));
    this.hint = "";
    history.replaceState(null, "", site.sliceAddress({ case: this.view.facts.case, slice: this.number }));
    this.sheet.save();
  }

  goHome() {
    if (this.home) this.view.moveTo(2, this.home.z);
  }

  /** No stroke can start while `work` is with the server. */
  async #busy(work) {
    if (!this.sheet || this.isBusy) return;
    this.tools.close();
    this.isBusy = true;
    try {
      await work(this.sheet);
    } finally {
      this.isBusy = false;
      this.view.changed();
    }
  }

  done() {
    return this.#busy(async (sheet) => {
      if (!(await sheet.finish())) return;
      await site.refresh();
      if (!this.view.signal.aborted) this.#next(sheet.number);
    });
  }

  skip() {
    this.#next((this.sheet ?? this.home)?.number);
  }

  #next(from) {
    const item = site.nextSlice(this.view.facts.case, from);
    if (item) openSlice(this.view, item);
    else location.hash = "#/adapt";
  }

  reset() {
    return this.#busy(async (sheet) => {
      const question = `Discard your work on slice ${sheet.number}? It will not count as annotated, unless it also came back in a file.`;
      if ((await ask(question, { no: "Cancel", yes: "Discard" })) === "no") return;
      await sheet.reset();
      if (!sheet.stored.runs && !sheet.stored.is_chosen) this.sheets.delete(sheet.number);
      this.home = this.sheet ?? [...this.sheets.values()][0];
      await site.refresh();
    });
  }

  undo() {
    if (this.tools.corners.length) this.tools.cancel();
    else this.tools.sheet()?.undo();
  }

  setPen(change) {
    Object.assign(pen, change);
    pen.size = Math.min(Math.max(pen.size, BRUSH_MM[0]), BRUSH_MM[1]);
    const isPainting = ["brush", "polygon", "fill"].includes(this.view.shown.tool);
    this.view.set("level" in change && !isPainting ? { tool: "brush" } : {});
  }

  keys() {
    return [
      ...TOOLS.map(([tool, label, key]) => [key, label, () => this.view.set({ tool })]),
      ...[1, 2, 3].map((level) => [`${level}`, capital(site.levels[level].name), () => this.setPen({ level })]),
      ["[", "Smaller brush", () => this.setPen({ size: pen.size - 1 })],
      ["]", "Larger brush", () => this.setPen({ size: pen.size + 1 })],
      ["Enter", "Close the polygon", () => this.tools.close()],
      ["Escape", "Drop the polygon", () => this.tools.cancel()],
      ["Ctrl+Z", "Undo", () => this.undo()],
      ["Ctrl+Y", "Redo", () => this.tools.sheet()?.redo()],
      ["D", "Done, and on to the next slice", () => this.done()],
      ["N", "Skip to the next slice", () => this.skip()],
      ["H", "Back to the slice to correct", () => this.goHome()],
    ];
  }
}

/** Within the case that is open, the view stays as it is. */
export function openSlice(view, item) {
  const address = site.sliceAddress(item);
  const isOpen = item.case === view.facts.case && view.facts.slices.some((stored) => stored.slice === item.slice);
  if (isOpen) history.replaceState(null, "", address);
  if (location.hash === address) view.moveTo(2, view.numbered(2, item.slice));
  else location.hash = address;
}
