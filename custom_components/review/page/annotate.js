// Correcting slices, from one on the list to the next.

import { ask, button, choice, fill, h, swatch } from "./dom.js";
import { progress } from "./progress.js";
import { Sheet, allSaved, heldSlices, unlisted } from "./sheet.js";
import { isFinished, site } from "./site.js";
import { BRUSH_MM, Tools, pen } from "./tools.js";
import { View } from "./view.js";
import { viewer } from "./viewer.js";
import { SLICE_STATES, capital } from "./words.js";

const TOOLS = [
  ["brush", "Brush", "B", "Drag to paint the class."],
  ["eraser", "Eraser", "E", "Drag to remove labels."],
  ["polygon", "Polygon", "P", "Trace an outline, or click its corners and then the first again."],
  ["fill", "Fill", "F", "Click a region to give it the class, or inside a closed outline."],
];

export async function annotateScreen(signal, id, number) {
  await allSaved();
  if (!site.chain) throw new Error("Slices can be corrected only in the folder of the site_adaptation chain.");
  if (!id) return firstSlice(signal);
  const view = await View.open(id, "annotate", signal);
  const { facts } = view;
  view.volumes.mask = view.volumes.mask.widened(facts.shape);
  const sheets = new Map(facts.slices.map((stored) => [stored.slice, new Sheet(view, stored)]));
  for (const held of heldSlices(facts)) if (!sheets.has(held)) sheets.set(held, new Sheet(view, unlisted(held)));
  view.moveTo(2, view.numbered(2, Number(number) || 0));
  view.cursor = view.volumes.mask.focus(view.cursor[2]) ?? view.cursor;
  view.shown.plane = "axial";

  const editor = new Editor(view, sheets);
  const { tools } = editor;
  const images = viewer(view, signal, { shortcuts: editor.keys(), tools: tools.starts, decorate: tools.decorate.bind(tools) });
  return h("section.case.annotating", {}, images, h("aside", {}, editor.slicePanel(), penPanel(editor), queue(view, signal)));
}

/** Go to the first slice that is left, as soon as there is one. */
function firstSlice(signal) {
  site.watch("worklist", () => {
    const item = site.nextSlice() ?? site.chain.slices[0];
    if (item) location.replace(site.sliceAddress(item));
  }, signal);
  return h("section.adapt", {}, progress(signal), h("p.empty", {}, "No slice has been chosen yet."));
}

class Editor {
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

  slicePanel() {
    const { facts } = this.view;
    const state = h("p.saved", { role: "status" });
    const back = button("", () => this.goHome(), { className: "primary", title: "H" });
    const reset = button("Discard…", () => this.reset());
    const done = button("Done", () => this.done(), { className: "primary", title: "The whole slice is right as it is now (D)" });
    const on = h("div.row.wide", {}, done, button("Skip", () => this.skip(), { title: "N" }), reset);
    const off = h("div.row.wide", {}, back, button("Add this slice", () => this.add()));
    const show = () => {
      const { sheet, home } = this;
      const saved = sheet?.stored.state === "open" ? "" : " · saved";
      const text = sheet ? (sheet.isSaved ? SLICE_STATES[sheet.stored.state] + saved : "Saving…") : "Not on your list";
      state.textContent = `Slice ${this.number} · ${text}`;
      state.classList.toggle("warn", !sheet || sheet.stored.state === "changed");
      [on.hidden, off.hidden, back.hidden] = [!sheet, Boolean(sheet), !home];
      reset.disabled = sheet?.stored.state === "open";
      if (back.textContent !== `Back to ${home?.number}`) back.textContent = `Back to ${home?.number}`;
    };
    this.view.addEventListener("change", show);
    show();
    const title = h("h1", {}, h("a", { href: `#/case/${facts.id}`, title: "Review this case" }, facts.case));
    return h("div", {}, title, state, on, off, h("p.dim", {}, "Correct the whole slice, then press Done, also if it was right."));
  }
}

function openSlice(view, item) {
  if (item.case === view.facts.case && view.facts.slices.some((stored) => stored.slice === item.slice)) {
    history.replaceState(null, "", site.sliceAddress(item));
    view.moveTo(2, view.numbered(2, item.slice));
  } else if (location.hash === site.sliceAddress(item)) {
    view.moveTo(2, view.numbered(2, item.slice));
  } else {
    location.hash = site.sliceAddress(item);
  }
}

function penPanel(editor) {
  const { view } = editor;
  const tools = choice("Tool", TOOLS, () => view.shown.tool, (tool) => view.set({ tool }));
  const options = site.levels.map(({ name, colour }, level) => [level, [swatch(colour), capital(name)], `${level}`]).slice(1);
  const classes = choice("Class", options, () => pen.level, (level) => editor.setPen({ level }));
  const [min, max] = BRUSH_MM;
  const size = h("input", { type: "range", min, max, "aria-label": "Brush size", oninput: () => editor.setPen({ size: size.valueAsNumber }) });
  const keeps = h("input", { type: "checkbox", checked: pen.keepsOthers, onchange: () => editor.setPen({ keepsOthers: keeps.checked }) });
  const undo = button("Undo", () => editor.undo(), { title: "Ctrl+Z" });
  const redo = button("Redo", () => editor.tools.sheet()?.redo(), { title: "Ctrl+Y" });
  const [millimetres, hint] = [h("span.mm"), h("p.hint")];
  const show = () => {
    tools.show();
    classes.show();
    size.value = pen.size;
    millimetres.textContent = `${pen.size} mm`;
    hint.textContent = editor.hint || (TOOLS.find(([tool]) => tool === view.shown.tool)?.[3] ?? "Choose a tool to draw.");
    hint.className = `hint ${editor.hint ? "warn" : "dim"}`;
    undo.disabled = !(editor.sheet?.history.length > 1 || editor.tools.corners.length);
    redo.disabled = !editor.sheet?.undone.length;
  };
  view.addEventListener("change", show);
  show();
  classes.classList.add("stacked");
  return h(
    "div.pen",
    {},
    tools,
    hint,
    classes,
    h("div.row.size", {}, "Size", size, millimetres),
    h("label", {}, keeps, "Leave the other classes as they are"),
    h("div.row.wide", {}, undo, redo),
  );
}

function queue(view, signal) {
  const [heading, list] = [h("h2"), h("ol.queue")];
  site.watch("worklist", () => {
    const { slices } = site.chain;
    fill(heading, `${slices.filter(isFinished).length} of ${slices.length} done`);
    fill(list, slices.map((item) => {
      const parts = [h("span.name", {}, item.case), h("span", {}, item.slice), h(`span.state.${item.state}`, {}, SLICE_STATES[item.state])];
      return h("li", {}, button(parts, () => openSlice(view, item), { "aria-current": item.case === view.facts.case }));
    }));
  }, signal);
  requestAnimationFrame(() => (list.scrollTop = list.querySelector("[aria-current=true]")?.offsetTop ?? 0));
  return h("div.list", {}, heading, list);
}
