// Which pixels of a slice a brush, a polygon or a fill covers. Pixel (x, y) has its centre at (x + ½, y + ½).

/** Those within `radius` mm of the line between two points, and always those that the line passes through. */
export function* stroke([width, height], spacing, from, to, radius) {
  const steps = Math.ceil(2 * Math.hypot(to[0] - from[0], to[1] - from[1]));
  const reach = [0, 1].map((axis) => Math.ceil(radius / spacing[axis]));
  for (let step = 0; step <= steps; step++) {
    const [x, y] = [0, 1].map((axis) => from[axis] + ((to[axis] - from[axis]) * step) / (steps || 1));
    const [column, row] = [Math.floor(x), Math.floor(y)];
    for (let j = Math.max(row - reach[1], 0); j <= Math.min(row + reach[1], height - 1); j++) {
      for (let i = Math.max(column - reach[0], 0); i <= Math.min(column + reach[0], width - 1); i++) {
        const distance = Math.hypot((i + 0.5 - x) * spacing[0], (j + 0.5 - y) * spacing[1]);
        if (distance <= radius || (i === column && j === row)) yield i + j * width;
      }
    }
  }
}

/** Those whose centres lie inside the corners. */
export function* polygon([width, height], corners) {
  for (let row = 0; row < height; row++) {
    const y = row + 0.5;
    const crossings = corners.flatMap(([x0, y0], at) => {
      const [x1, y1] = corners.at(at - 1);
      return y0 <= y !== y1 <= y ? [x0 + ((y - y0) * (x1 - x0)) / (y1 - y0)] : [];
    });
    crossings.sort((a, b) => a - b);
    for (let at = 0; at < crossings.length; at += 2) {
      const end = Math.min(crossings[at + 1] - 0.5, width);
      for (let column = Math.max(Math.ceil(crossings[at] - 0.5), 0); column < end; column++) yield column + row * width;
    }
  }
}

/** Those of the point's own level that are joined to it by their sides, and whether they reach the slice's edge. */
export function region([width, height], levels, [x, y]) {
  const pixels = new Set();
  let isOpen = false;
  if (x >= 0 && x < width && y >= 0 && y < height) pixels.add(Math.floor(x) + Math.floor(y) * width);
  for (const at of pixels) {
    const neighbours = [at % width > 0 ? at - 1 : -1, at % width < width - 1 ? at + 1 : -1, at - width, at + width];
    isOpen ||= neighbours.some((other) => levels[other] === undefined);
    for (const other of neighbours) if (levels[other] === levels[at]) pixels.add(other);
  }
  return { pixels, isOpen };
}
