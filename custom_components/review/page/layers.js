// Drawing a slice of a volume onto a canvas whose units are voxels.

const HEAT = [[90, 20, 160], [235, 40, 190], [255, 190, 240]];
/** How far inside a tumour each level usually lies: the enhancing rim surrounds the core. */
const DEPTH = [0, 1, 3, 2];
const scratch = new OffscreenCanvas(1, 1).getContext("2d");
const rgba = ([red, green, blue], alpha) => ((alpha << 24) | (blue << 16) | (green << 8) | red) >>> 0;

const HEAT_BY_PERCENT = Uint32Array.from({ length: 256 }, (_, percent) => {
  const place = (Math.min(percent, 99.9) / 100) * (HEAT.length - 1);
  const [from, to] = HEAT.slice(Math.floor(place));
  return rgba(from.map((value, channel) => value + (to[channel] - value) * (place % 1)), Math.min(percent * 4, 200));
});

function drawPixels(context, slice, isSmooth, colourOf) {
  const image = new ImageData(slice.width, slice.height);
  const pixels = new Uint32Array(image.data.buffer);
  for (let at = 0; at < pixels.length; at++) pixels[at] = colourOf(slice.values[at]);
  Object.assign(scratch.canvas, { width: slice.width, height: slice.height });
  scratch.putImageData(image, 0, 0);
  context.imageSmoothingEnabled = isSmooth;
  context.drawImage(scratch.canvas, slice.left, slice.bottom);
}

export function drawScan(context, slice, [low, high]) {
  const scale = 255 / (high - low);
  drawPixels(context, slice, true, (value) => {
    const grey = value ? Math.min(Math.max((value - low) * scale, 0), 255) | 0 : 0;
    return 0xff000000 | (grey * 0x010101);
  });
}

export function drawUncertainty(context, slice) {
  drawPixels(context, slice, true, (percent) => HEAT_BY_PERCENT[percent]);
}

export function drawFill(context, slice, levels) {
  const colours = levels.map(({ colour }, level) => rgba(colour, level ? 115 : 0));
  drawPixels(context, slice, false, (level) => colours[level]);
}

/** Each class is outlined just inside its own voxels, and where two meet, only the inner. `thickness` is in voxels. */
export function drawOutline(context, { values, width, height, left, bottom }, levels, thickness) {
  const [wide, tall] = thickness.map((size) => Math.min(size, 1));
  for (let level = 1; level < levels.length; level++) {
    const isOuter = (at) => DEPTH[values[at] ?? 0] < DEPTH[level];
    context.fillStyle = `rgb(${levels[level].colour})`;
    for (let at = values.indexOf(level); at >= 0; at = values.indexOf(level, at + 1)) {
      const column = at % width;
      const x = left + column;
      const y = bottom + (at - column) / width;
      if (column === 0 || isOuter(at - 1)) context.fillRect(x, y, wide, 1);
      if (column === width - 1 || isOuter(at + 1)) context.fillRect(x + 1 - wide, y, wide, 1);
      if (isOuter(at - width)) context.fillRect(x, y, 1, tall);
      if (isOuter(at + width)) context.fillRect(x, y + 1 - tall, 1, tall);
    }
  }
}
