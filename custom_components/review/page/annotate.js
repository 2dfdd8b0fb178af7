// The screen for correcting slices, from one on the list to the next.

import { button, carefulButton, choice, fill, h, swatch } from "./dom.js";
import { Editor, TOOLS, openSlice } from "./editor.js";
import { progress } from "./progress.js";
import { Sheet, allSaved, heldSlices, unlisted } from "./sheet.js";
import { isFinished, site } from "./site.js";
import { BRUSH_MM, pen } from "./tools.js";
import { View } from "./view.js";
import { viewer } from "./viewer.js";
import { SLICE_STATES, capital } from "./words.js";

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
  return h("section.case", {}, images, h("aside", {}, slicePanel(editor), penPanel(editor), queue(editor, signal)));
}

/** Go to the first slice that is left, as soon as there is one. */
function firstSlice(signal) {
  site.watch("worklist", () => {
    const item = site.nextSlice() ?? site.chain.slices[0];
    if (item) location.replace(site.sliceAddress(item));
  }, signal);
  return h("section.adapt", {}, progress(signal), h("p.empty", {}, "No slice has been chosen yet."));
}

function slicePanel(editor) {
  const { facts } = editor.view;
  const state = h("p.saved", { role: "status" });
  const back = button("", () => editor.goHome(), { className: "primary", title: "H" });
  const reset = button("Discard…", () => editor.reset());
  const done = carefulButton("Done", () => editor.done(), { className: "primary", title: "The whole slice is right as it is now (D)" });
  const on = h("div.row.wide", {}, done, button("Skip", () => editor.skip(), { title: "N" }), reset);
  const off = h("div.row.wide", {}, back, button("Add this slice", () => editor.add()));
  const show = () => {
    const { sheet, home } = editor;
    const saved = sheet?.stored.state === "open" ? "" : " · saved";
    const text = sheet ? (sheet.isSaved ? SLICE_STATES[sheet.stored.state] + saved : "Saving…") : "Not on your list";
    state.textContent = `Slice ${editor.number} · ${text}`;
    state.classList.toggle("warn", !sheet || sheet.stored.state === "changed");
    [on.hidden, off.hidden, back.hidden] = [!sheet, Boolean(sheet), !home];
    reset.disabled = sheet?.stored.state === "open";
    if (back.textContent !== `Back to ${home?.number}`) back.textContent = `Back to ${home?.number}`;
  };
  editor.view.addEventListener("change", show);
  show();
  const title = h("h1", {}, h("a", { href: `#/case/${facts.id}`, title: "Review this case" }, facts.case));
  return h("div", {}, title, state, on, off, h("p.dim", {}, "Correct the whole slice, then press Done, also if it was right."));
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
    h("label", {}, keeps, "Protect the other classes"),
    h("div.row.wide", {}, undo, redo),
  );
}

function queue(editor, signal) {
  const { view } = editor;
  const [heading, list] = [h("h2"), h("ol.queue")];
  let home;
  const isCurrent = (item) => item.case === view.facts.case && item.slice === home?.number;
  const entry = (item) => {
    const state = h(`span.state.${item.state}`, {}, SLICE_STATES[item.state]);
    const parts = [h("span.name", {}, item.case), h("span", {}, item.slice), state];
    return h("li", {}, button(parts, () => openSlice(view, item), { "aria-current": isCurrent(item) }));
  };
  const show = () => {
    const { slices } = site.chain;
    fill(heading, `${slices.filter(isFinished).length} of ${slices.length} done`);
    fill(list, slices.map(entry));
  };
  const follow = () => {
    if (home === editor.home) return;
    home = editor.home;
    show();
    requestAnimationFrame(() => (list.scrollTop = (list.querySelector("[aria-current=true]")?.offsetTop ?? 0) - 30));
  };
  site.watch("worklist", show, signal);
  view.addEventListener("change", follow);
  follow();
  return h("div.list", {}, heading, list);
}
