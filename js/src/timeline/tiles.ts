// Keeps the pixels in view, so that panning works out only those that it uncovers.

import { type Label, rasterise } from "./raster";
import type { Row, Span, Trace } from "./trace";

interface Tile {
  pixels: Uint32Array;
  labels: Label[];
}

const TILE = 32;
const NARROWEST_LABEL = 28;
/** Panning changes a view's length by rounding errors. */
const SAME_SCALE = 1e-9;

const kept = new WeakMap<Row, { pixel: number; tiles: Map<number, Tile> }>();

/** Fills `line` with a row's pixels, and returns the events that are wide enough for their name. */
export function lineOf(line: Uint32Array, trace: Trace, row: Row, view: Span, faintest: number) {
  const wanted = (view.end - view.start) / line.length;
  const last = kept.get(row);
  const old = last && Math.abs(last.pixel / wanted - 1) < SAME_SCALE ? last : undefined;
  const pixel = old?.pixel ?? wanted;
  const first = Math.round(view.start / pixel);
  const tiles = new Map<number, Tile>();
  const labels: Label[] = [];
  for (let index = Math.floor(first / TILE); index * TILE < first + line.length; index++) {
    let tile = old?.tiles.get(index);
    if (!tile) {
      const pixels = new Uint32Array(TILE);
      const span = { start: index * TILE * pixel, end: (index + 1) * TILE * pixel };
      tile = { pixels, labels: rasterise(pixels, trace, row, span, faintest) };
    }
    tiles.set(index, tile);
    const offset = index * TILE - first;
    line.set(tile.pixels.subarray(Math.max(0, -offset), line.length - offset), Math.max(0, offset));
    for (const label of tile.labels) {
      const from = Math.max(0, label.from + offset);
      const to = Math.min(line.length, label.to + offset);
      const again = label.event === labels.at(-1)?.event;
      if (!again && to - from >= NARROWEST_LABEL) labels.push({ event: label.event, from, to });
    }
  }
  kept.set(row, { pixel, tiles });
  return labels;
}
