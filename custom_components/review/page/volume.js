// Voxels in standard axes, which run to the patient's right, front and top. The first axis is fastest.

const HEADER_BYTES = 256;

/** For each plane, the axis that it cuts, and those across and up the screen. Both run backwards, as radiologists view. */
export const PLANES = {
  axial: { cut: 2, across: 0, up: 1, sides: "RLAP" },
  coronal: { cut: 1, across: 0, up: 2, sides: "RLSI" },
  sagittal: { cut: 0, across: 1, up: 2, sides: "APSI" },
};

/** A box of `size` voxels at `start` in the case's grid. Outside it, all is zero. */
export class Volume {
  constructor({ start, size, window }, data) {
    Object.assign(this, { start, size, window, data, strides: [1, size[0], size[0] * size[1]] });
  }

  static unpack(buffer) {
    const header = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 0, HEADER_BYTES)));
    return new Volume(header, new (header.bytes === 2 ? Uint16Array : Uint8Array)(buffer, HEADER_BYTES));
  }

  at(voxel) {
    const inside = voxel.map((index, axis) => index - this.start[axis]);
    if (inside.some((index, axis) => index < 0 || index >= this.size[axis])) return 0;
    return this.data[inside[0] + inside[1] * this.strides[1] + inside[2] * this.strides[2]];
  }

  /** Its values on a plane's slice, with their place; null if the slice misses the box. */
  slice({ cut, across, up }, index) {
    const depth = index - this.start[cut];
    if (depth < 0 || depth >= this.size[cut]) return null;
    const [width, height, step] = [this.size[across], this.size[up], this.strides[across]];
    const values = new this.data.constructor(width * height);
    for (let row = 0, to = 0; row < height; row++) {
      let from = depth * this.strides[cut] + row * this.strides[up];
      for (let column = 0; column < width; column++, from += step) values[to++] = this.data[from];
    }
    return { values, width, height, left: this.start[across], bottom: this.start[up] };
  }

  /** A copy that fills the grid. */
  widened(shape) {
    const whole = new Volume({ start: [0, 0, 0], size: shape }, new this.data.constructor(shape[0] * shape[1] * shape[2]));
    for (let z = 0, from = 0; z < this.size[2]; z++) {
      for (let y = 0; y < this.size[1]; y++, from += this.size[0]) {
        const to = this.start[0] + (this.start[1] + y) * whole.strides[1] + (this.start[2] + z) * whole.strides[2];
        whole.data.set(this.data.subarray(from, from + this.size[0]), to);
      }
    }
    return whole;
  }

  /** A voxel in the middle of the axial slice `z`'s labels, by default of the slice that has most; null if none has any. */
  focus(z) {
    const sums = Array.from({ length: this.size[2] }, (_, depth) => {
      const sum = { z: this.start[2] + depth, x: 0, y: 0, count: 0 };
      for (let at = 0; at < this.strides[2] && (z ?? sum.z) === sum.z; at++) {
        if (!this.data[depth * this.strides[2] + at]) continue;
        sum.x += at % this.size[0];
        sum.y += Math.floor(at / this.size[0]);
        sum.count++;
      }
      return sum;
    });
    const best = sums.reduce((one, other) => (other.count > one.count ? other : one));
    if (!best.count) return null;
    return [this.start[0] + Math.round(best.x / best.count), this.start[1] + Math.round(best.y / best.count), best.z];
  }
}
