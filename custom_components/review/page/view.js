// One case's volumes, and how they are being looked at. All panes share it, which links them. It announces "change".

import { get } from "./api.js";
import { PLANES, Volume } from "./volume.js";

const MAX_ZOOM = 16;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
/** These last from case to case, for each screen. */
const preferences = {
  review: { layout: "sequences", plane: "axial", sequence: "T1c", overlay: "outline", uncertainty: false, tool: "locate" },
  annotate: { layout: "sequences", plane: "axial", sequence: "T1c", overlay: "outline", uncertainty: false, tool: "brush" },
};

export class View extends EventTarget {
  static async open(id, screen, signal) {
    const view = new View();
    const facts = await get(`cases/${id}`, signal);
    Object.assign(view, { facts, signal, volumes: {}, shown: preferences[screen], pointer: null });
    await Promise.all([...facts.sequences, ...facts.maps.filter((kind) => kind === "mask")].map((kind) => view.#load(kind)));
    view.volumes.mask ??= new Volume({ start: [0, 0, 0], size: [1, 1, 1] }, new Uint8Array(1));
    const { shown, volumes } = view;
    if (!facts.sequences.includes(shown.sequence)) shown.sequence = facts.sequences[0];
    if (shown.layout === "compare" && !facts.maps.includes("before")) shown.layout = "sequences";
    if (shown.overlay === "none") shown.overlay = "outline"; // or a case could seem to have no tumour
    view.brain = volumes[facts.sequences.includes("T1c") ? "T1c" : facts.sequences[0]];
    view.reset();
    view.cursor = volumes.mask.focus() ?? view.centre.map(Math.floor);
    await view.set({});
    return view;
  }

  async #load(kind) {
    const { id, subject } = this.facts;
    this.volumes[kind] ??= Volume.unpack(await get(`cases/${id}/volumes/${kind}?mask=${subject[0] ?? ""}`, this.signal));
  }

  changed() {
    this.dispatchEvent(new Event("change"));
  }

  /** Change what is shown, once the maps that this needs have arrived. */
  async set(change) {
    const { layout, uncertainty } = { ...this.shown, ...change };
    const needed = [layout === "compare" && "before", uncertainty && "uncertainty"];
    const missing = needed.filter((kind) => this.facts.maps.includes(kind) && !this.volumes[kind]);
    if (missing.length) await Promise.all(missing.map((kind) => this.#load(kind)));
    Object.assign(this.shown, change);
    this.changed();
  }

  /** Back to the whole brain, in the first windows. */
  reset() {
    this.zoom = 1;
    this.centre = this.brain.start.map((start, axis) => start + this.brain.size[axis] / 2);
    this.windows = Object.fromEntries(this.facts.sequences.map((name) => [name, this.volumes[name].window]));
    this.changed();
  }

  /** A slice's number in the scan's file, from its index in standard axes, or the other way round. */
  numbered(axis, index) {
    return this.facts.flipped[axis] ? this.facts.shape[axis] - 1 - index : index;
  }

  moveTo(axis, index) {
    this.cursor[axis] = clamp(index, 0, this.facts.shape[axis] - 1);
    this.changed();
  }

  scroll(steps, plane = PLANES[this.shown.plane]) {
    this.moveTo(plane.cut, this.cursor[plane.cut] + steps);
  }

  /** The point `fixed`, in voxels, stays where it is on the screen. */
  magnify(factor, fixed = this.cursor.map((index) => index + 0.5)) {
    const zoom = clamp(this.zoom * factor, 0.5, MAX_ZOOM);
    this.centre = this.centre.map((middle, axis) => fixed[axis] + ((middle - fixed[axis]) * this.zoom) / zoom);
    this.zoom = zoom;
    this.changed();
  }

  /** Dragging right widens the window, and dragging down darkens the image. */
  adjustWindow(sequence, right, down) {
    const [low, high] = this.windows[sequence];
    const width = clamp((high - low) * Math.exp(right / 250), 64, 2 ** 18);
    const level = clamp((low + high) / 2 + (down * width) / 400, 0, 2 ** 16);
    this.windows[sequence] = [level - width / 2, level + width / 2];
    this.changed();
  }
}
