// The linked panes, with their toolbar and the slice slider.

import { button, choice, fill, h, swatch } from "./dom.js";
import { LOOKING_TOOLS, attachGestures } from "./gestures.js";
import { explain, listen } from "./keys.js";
import { Pane } from "./pane.js";
import { site } from "./site.js";
import { PLANES } from "./volume.js";
import { capital } from "./words.js";

const ZOOM_STEP = 1.25;
/** A brain's width over its height, on the screen. */
const ASPECTS = { axial: 0.85, coronal: 1, sagittal: 1.25 };

function paneSettings({ shown: { layout, plane, sequence }, facts }) {
  if (layout === "sequences") return facts.sequences.map((sequence) => ({ sequence, plane }));
  if (layout === "planes") return Object.keys(PLANES).map((plane) => ({ sequence, plane }));
  if (layout === "single") return [{ sequence, plane }];
  return [
    { sequence, plane, mask: "before", caption: `${sequence}, before ${facts.is_final ? "annotation" : "adaptation"}` },
    { sequence, plane, caption: `${sequence}, now` },
  ];
}

/** A screen adds its own `shortcuts`, `tools` for the pointer, and what it draws on each pane with `decorate`. */
export function viewer(view, signal, { shortcuts, tools = {}, decorate }) {
  const { shown, facts } = view;
  const keys = [...shortcuts, ...viewerKeys(view)];
  const [grid, controls] = [h("div.panes"), toolbar(view, keys)];
  const slider = h("input", {
    type: "range",
    "aria-label": "Slice",
    oninput: () => view.moveTo(PLANES[shown.plane].cut, slider.valueAsNumber),
  });
  const heat = h("span", {}, "Uncertainty: low", h("span.heat"), "high");
  const legend = site.levels.slice(1).map(({ name, colour }) => h("span", {}, swatch(colour), capital(name)));
  let [panes, arrangement, frame] = [[], "", 0];

  function draw() {
    frame = 0;
    const settings = paneSettings(view);
    if (arrangement !== JSON.stringify(settings)) {
      arrangement = JSON.stringify(settings);
      panes = settings.map((setting) => new Pane(view, setting));
      for (const pane of panes) attachGestures(pane, { ...LOOKING_TOOLS, ...tools });
      fill(grid, panes.map((pane) => pane.element));
    }
    arrange(grid, panes.length, shown.layout === "planes" ? 1 : ASPECTS[shown.plane]);
    grid.dataset.tool = shown.tool;
    for (const pane of panes) pane.draw(decorate);
    for (const control of controls.children) control.show?.();
    const { cut } = PLANES[shown.plane];
    Object.assign(slider, { max: facts.shape[cut] - 1, value: view.cursor[cut] });
    heat.hidden = !(shown.uncertainty && view.volumes.uncertainty);
  }
  const drawSoon = () => (frame ||= requestAnimationFrame(draw));
  const resized = new ResizeObserver(drawSoon);
  resized.observe(grid);
  signal.addEventListener("abort", () => resized.disconnect());
  view.addEventListener("change", drawSoon);
  listen(keys, signal);
  drawSoon();

  const step = (label, title, steps) => button(label, () => view.scroll(steps), { title, "aria-label": title });
  const scroller = h("div.row.slider", {}, step("‹", "Slice down", -1), slider, step("›", "Slice up", 1));
  return h("div.viewer", {}, controls, grid, h("div.row.bottom", {}, scroller, h("div.row.legend", {}, legend, heat)));
}

/** As many columns as make the images largest. */
function arrange(grid, count, aspect) {
  const size = (columns) => Math.min(grid.clientWidth / columns / aspect, grid.clientHeight / Math.ceil(count / columns));
  const columns = [1, 2, count].reduce((best, option) => (size(option) > size(best) ? option : best));
  grid.style.gridTemplateColumns = `repeat(${columns}, 1fr)`;
}

function layouts({ facts }) {
  const all = [["sequences", "All sequences"], ["planes", "3 planes"], ["single", "Single"], ["compare", "Before / after"]];
  return facts.maps.includes("before") ? all : all.slice(0, -1);
}

function toolbar(view, keys) {
  const { shown, facts } = view;
  const setting = (name, key, options, isUnused = () => false) => {
    const value = () => !isUnused() && shown[key];
    return choice(name, options, value, (picked) => view.set({ [key]: picked, ...(isUnused() && { layout: "single" }) }));
  };
  const uncertainty = choice("Maps", [[true, "Uncertainty", "Where the model is unsure (U)"]], () => shown.uncertainty, () =>
    view.set({ uncertainty: !shown.uncertainty }),
  );
  return h(
    "div.row.toolbar",
    {},
    setting("Layout", "layout", layouts(view)),
    setting("Sequence", "sequence", facts.sequences.map((name) => [name, name]), () => shown.layout === "sequences"),
    setting("Plane", "plane", Object.keys(PLANES).map((name) => [name, capital(name)])),
    setting("Mask", "overlay", [["outline", "Outline"], ["fill", "Filled"], ["none", "Hidden", "Space"]]),
    facts.maps.includes("uncertainty") && uncertainty,
    setting("Pointer", "tool", [
      ["locate", "Locate", "Click to move the other planes there"],
      ["window", "Window", "Drag sideways for contrast, up and down for brightness. The right button always does this"],
      ["pan", "Pan", "Drag the image. Shift always does this"],
    ]),
    h(
      "div.choice",
      {},
      button("−", () => view.magnify(1 / ZOOM_STEP), { title: "Zoom out", "aria-label": "Zoom out" }),
      button("+", () => view.magnify(ZOOM_STEP), { title: "Zoom in", "aria-label": "Zoom in" }),
      button("Reset", () => view.reset(), { title: "Reset zoom and windows (0)" }),
    ),
    button("Keys", () => explain(keys), { title: "Mouse and keys (?)" }),
  );
}

function viewerKeys(view) {
  const { shown, facts } = view;
  const cycle = (key, values) => () => view.set({ [key]: values[(values.indexOf(shown[key]) + 1) % values.length] });
  let overlay = "outline";
  const toggleMask = () => {
    if (shown.overlay !== "none") overlay = shown.overlay;
    view.set({ overlay: shown.overlay === "none" ? overlay : "none" });
  };
  return [
    ["↑", "Slice up", () => view.scroll(1)],
    ["↓", "Slice down", () => view.scroll(-1)],
    ["Space", "Hide or show the mask", toggleMask],
    ["O", "Outline or filled", cycle("overlay", ["outline", "fill"])],
    ["U", "Uncertainty", cycle("uncertainty", [false, true])],
    ["L", "Next layout", cycle("layout", layouts(view).map(([name]) => name))],
    ["S", "Next sequence", cycle("sequence", facts.sequences)],
    ["V", "Next plane", cycle("plane", Object.keys(PLANES))],
    ["+", "Zoom in", () => view.magnify(ZOOM_STEP)],
    ["-", "Zoom out", () => view.magnify(1 / ZOOM_STEP)],
    ["0", "Reset zoom and windows", () => view.reset()],
  ];
}
