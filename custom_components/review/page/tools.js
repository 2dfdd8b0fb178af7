// The drawing tools, which work in any axial pane.

import { polygon, region, stroke } from "./shapes.js";
import { site } from "./site.js";

export const BRUSH_MM = [1, 30];
const CLOSING_PIXELS = 10;
/** These last from slice to slice. `size` is the brush's diameter in mm. */
export const pen = { level: 1, size: 6, keepsOthers: false };

export class Tools {
  corners = [];

  /** `sheet` gives the slice on show if it may be drawn on. `hint` tells the user why nothing happened. */
  constructor(view, sheet, hint) {
    Object.assign(this, { view, sheet, hint });
    const guarded = (start) => (pane, event) => {
      if (pane.name !== "axial" || pane.mask !== "mask") return hint("Draw on an axial image of the present mask.");
      if (!sheet()) return hint("This slice is not on your list. Add it to draw on it.");
      hint("");
      if (view.shown.overlay === "none") view.set({ overlay: "outline" });
      return start(pane, event, sheet());
    };
    this.starts = {
      brush: guarded((...given) => this.#brush(pen.level, ...given)),
      eraser: guarded((...given) => this.#brush(0, ...given)),
      polygon: guarded((pane, event) => this.#addCorners(pane, event)),
      fill: guarded((pane, event, sheet) => this.#fill(pane.pointAt(event), sheet)),
    };
  }

  /** Nothing is painted outside the brain. With `keepsOthers`, other classes than the pen's stay as they are. */
  #paint(sheet, pixels, level, keepsOthers = pen.keepsOthers) {
    const { facts, volumes } = this.view;
    const [width] = facts.shape;
    for (const at of pixels) {
      const found = sheet.levels[at];
      if (found === level || (keepsOthers && found && found !== pen.level)) continue;
      const voxel = [at % width, Math.floor(at / width), sheet.z];
      if (!level || found || facts.sequences.some((name) => volumes[name].at(voxel))) sheet.levels[at] = level;
    }
    this.view.changed();
  }

  #brush(level, pane, first, sheet) {
    const { shape, spacing } = this.view.facts;
    let last = pane.pointAt(first);
    const move = (event) => {
      const point = pane.pointAt(event);
      this.#paint(sheet, stroke(shape, spacing, last, point, pen.size / 2), level);
      last = point;
    };
    move(first);
    return { move, end: () => sheet.commit(), cancel: () => sheet.abandon() };
  }

  #fill(point, sheet) {
    const { pixels, isOpen } = region(this.view.facts.shape, sheet.levels, point);
    const [first] = pixels;
    if (isOpen && !sheet.levels[first]) return this.hint("Click inside a labelled region, or inside a closed outline.");
    return {
      end: () => {
        this.#paint(sheet, pixels, pen.level, false);
        sheet.commit();
      },
    };
  }

  /** A click adds a corner, and a drag traces. Reaching the first corner again, or a double click, closes it. */
  #addCorners(pane, first) {
    const isNear = (corner, event) => {
      const [one, other] = [pane.pixelOf(corner), pane.pixelOf(pane.pointAt(event))];
      return Math.hypot(one[0] - other[0], one[1] - other[1]) < CLOSING_PIXELS;
    };
    const before = this.corners.length;
    const isDouble = first.timeStamp - this.clicked < 400 && before > 0 && isNear(this.corners.at(-1), first);
    this.clicked = first.timeStamp;
    if (before > 2 && (isDouble || isNear(this.corners[0], first))) return this.close();
    let [last, isTracing] = [first, false];
    this.corners.push(pane.pointAt(first));
    this.view.changed();
    return {
      move: (event) => {
        isTracing ||= !isNear(pane.pointAt(first), event);
        if (isTracing) this.corners.push(pane.pointAt((last = event)));
      },
      end: () => isTracing && (before === 0 || isNear(this.corners[0], last)) && this.close(),
      cancel: () => this.corners.splice(before),
    };
  }

  close() {
    const sheet = this.sheet();
    if (sheet && this.corners.length > 2) {
      this.#paint(sheet, polygon(this.view.facts.shape, this.corners), pen.level);
      sheet.commit();
    }
    this.cancel();
  }

  cancel() {
    this.corners = [];
    this.view.changed();
  }

  /** Mark the panes that can be drawn on, and show the brush or the polygon in each. */
  decorate(pane, context) {
    const { pointer, shown, facts } = this.view;
    const isEditable = pane.name === "axial" && pane.mask === "mask" && Boolean(this.sheet());
    pane.element.classList.toggle("editable", isEditable);
    if (!isEditable) return;
    const hovered = pointer?.pane.name === "axial" ? [pane.pixelOf(pointer.point)] : [];
    context.beginPath();
    if (hovered.length && (shown.tool === "brush" || shown.tool === "eraser")) {
      context.arc(...hovered[0], ((pen.size / 2) * pane.scale[0]) / facts.spacing[0], 0, 2 * Math.PI);
    } else if (this.corners.length) {
      const corners = this.corners.map((corner) => pane.pixelOf(corner));
      context.arc(...corners[0], CLOSING_PIXELS / 2, 0, 2 * Math.PI);
      context.moveTo(...corners[0]);
      for (const corner of [...corners, ...hovered]) context.lineTo(...corner);
    }
    context.lineWidth = 1.5;
    context.strokeStyle = shown.tool === "eraser" ? "white" : `rgb(${site.levels[pen.level].colour})`;
    context.stroke();
  }
}
