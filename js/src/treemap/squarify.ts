// Splits a box into boxes of given areas, each as near to a square as rows allow.

export interface Box {
  x: number;
  y: number;
  width: number;
  height: number;
}

/** `sizes` are positive, and largest first for the best shapes. One box for each, in order. */
export function squarify(sizes: number[], whole: Box): Box[] {
  const boxes: Box[] = [];
  let { x, y, width, height } = whole;
  // Summed from the small end: subtracting a huge size would leave only rounding error.
  const left = new Array<number>(sizes.length + 1).fill(0);
  for (let i = sizes.length - 1; i >= 0; i--) left[i] = left[i + 1] + sizes[i];

  for (let start = 0; start < sizes.length; ) {
    const [short, long] = [Math.min(width, height), Math.max(width, height)];
    let [end, total, best] = [start, 0, Number.POSITIVE_INFINITY];
    for (; end < sizes.length; end++) {
      const sum = total + sizes[end];
      const depth = (long * sum) / left[start];
      const worst = Math.max(
        (short * sizes[start]) / sum / depth,
        depth / ((short * sizes[end]) / sum),
      );
      if (end > start && !(worst <= best)) break;
      [total, best] = [sum, worst];
    }
    const depth = (long * total) / left[start];
    const column = width >= height;
    for (let offset = 0; start < end; start++) {
      const length = (short * sizes[start]) / total;
      boxes.push(
        column
          ? { x, y: y + offset, width: depth, height: length }
          : { x: x + offset, y, width: length, height: depth },
      );
      offset += length;
    }
    if (column) [x, width] = [x + depth, Math.max(0, width - depth)];
    else [y, height] = [y + depth, Math.max(0, height - depth)];
  }
  return boxes;
}
