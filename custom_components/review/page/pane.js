// One image: a sequence in a plane, under a mask. It converts between the screen and voxels.

import { h } from "./dom.js";
import { drawFill, drawOutline, drawScan, drawUncertainty } from "./layers.js";
import { site } from "./site.js";
import { PLANES } from "./volume.js";

const MARGIN = 0.88;
const OUTLINE_PIXELS = 1.5;

export class Pane {
  constructor(view, { sequence, plane, mask = "mask", caption = sequence }) {
    Object.assign(this, { view, sequence, mask, name: plane, plane: PLANES[plane] });
    this.canvas = h("canvas", { "aria-label": `${caption}, ${plane}`, role: "img" });
    this.place = h("span.place");
    const sides = ["left", "right", "top", "bottom"].map((side, at) => h(`span.side.${side}`, {}, this.plane.sides[at]));
    this.element = h("div.pane", {}, this.canvas, h("span.caption", {}, caption), this.place, sides);
  }

  /** Screen pixels to a voxel, across and up. */
  get scale() {
    const { facts, brain, zoom, shown } = this.view;
    const axes = [this.plane.across, this.plane.up];
    const room = [this.canvas.clientWidth, this.canvas.clientHeight];
    const extents = brain.size.map((size, axis) => size * facts.spacing[axis]);
    const extent = (axis) => (shown.layout === "planes" ? Math.max(...extents) : extents[axis]); // one scale for all three
    const perMm = zoom * MARGIN * Math.min(...axes.map((axis, at) => room[at] / extent(axis)));
    return axes.map((axis) => perMm * facts.spacing[axis]);
  }

  /** The point under a pointer, in voxels: voxel i reaches from i to i + 1. */
  pointAt({ clientX, clientY }) {
    const { left, top, width, height } = this.canvas.getBoundingClientRect();
    const [{ across, up }, [wide, tall]] = [this.plane, this.scale];
    const point = this.view.cursor.map((index) => index + 0.5);
    point[across] = this.view.centre[across] - (clientX - left - width / 2) / wide;
    point[up] = this.view.centre[up] - (clientY - top - height / 2) / tall;
    return point;
  }

  /** Where a point is on the canvas. */
  pixelOf(point) {
    const [{ across, up }, [wide, tall], { centre }] = [this.plane, this.scale, this.view];
    return [
      this.canvas.clientWidth / 2 - (point[across] - centre[across]) * wide,
      this.canvas.clientHeight / 2 - (point[up] - centre[up]) * tall,
    ];
  }

  /** `decorate` may draw on top, in the canvas's pixels. */
  draw(decorate) {
    const { canvas, plane, view } = this;
    const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((side) => Math.round(side * devicePixelRatio));
    if (!width || !height) return;
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const context = canvas.getContext("2d", { alpha: false });
    const [index, [wide, tall]] = [view.cursor[plane.cut], this.scale];
    const layer = (kind, draw) => {
      const slice = view.volumes[kind]?.slice(plane, index);
      if (slice) draw(slice);
    };
    context.reset();
    context.scale(width / canvas.clientWidth, height / canvas.clientHeight);
    context.save();
    context.transform(-wide, 0, 0, -tall, ...this.pixelOf([0, 0, 0]));
    layer(this.sequence, (slice) => drawScan(context, slice, view.windows[this.sequence]));
    if (view.shown.uncertainty && this.mask === "mask") layer("uncertainty", (slice) => drawUncertainty(context, slice));
    if (view.shown.overlay !== "none") {
      layer(this.mask, (slice) => {
        if (view.shown.overlay === "fill") drawFill(context, slice, site.levels);
        drawOutline(context, slice, site.levels, [OUTLINE_PIXELS / wide, OUTLINE_PIXELS / tall]);
      });
    }
    context.restore();
    this.#drawCursor(context);
    decorate?.(this, context);
    const hidden = view.shown.overlay === "none" ? " · mask hidden" : "";
    this.place.textContent = `${this.name} ${view.numbered(plane.cut, index)}${hidden}`;
  }

  /** Lines that point at the cursor, and leave the anatomy around it clear. */
  #drawCursor(context) {
    const { cursor, shown, pointer } = this.view;
    const line = (...ends) => {
      context.moveTo(...ends.slice(0, 2));
      context.lineTo(...ends.slice(2));
    };
    const cross = ([x, y], near, far) => {
      for (const way of [-1, 1]) {
        line(x + way * near, y, x + way * far, y);
        line(x, y + way * near, x, y + way * far);
      }
    };
    context.beginPath();
    if (shown.layout === "planes") cross(this.pixelOf(cursor.map((index) => index + 0.5)), 24, 4000);
    else if (pointer && pointer.pane !== this) cross(this.pixelOf(pointer.point), 3, 9);
    context.strokeStyle = "rgb(255 255 160 / 60%)";
    context.stroke();
  }
}
