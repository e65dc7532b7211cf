// One row of events as one line of pixels. The work follows the pixels, not the events.

import { colour } from "../palette";
import { type Row, type Span, seek, type Trace } from "./trace";

/** A wide event. Its ends, in pixels, may lie outside those that are drawn. */
export interface Label {
  event: number;
  from: number;
  to: number;
}

const WIDE = 5;
const IDLE_OPACITY = 0.35;

const paints = new Map<string, number>();

/** Red, green and blue as `ImageData` has them on a little-endian machine, with no opacity. */
function paint(name: string): number {
  let packed = paints.get(name);
  if (packed === undefined) {
    const [red, green, blue] = [1, 3, 5].map((at) =>
      Number.parseInt(colour(name).slice(at, at + 2), 16),
    );
    packed = red | (green << 8) | (blue << 16);
    paints.set(name, packed);
  }
  return packed;
}

/**
 * Where events are narrower than a pixel, it takes the colour of the one in the middle of its busy
 * time, and the less of it is busy, the nearer its opacity is to `faintest`.
 */
export function rasterise(
  pixels: Uint32Array,
  trace: Trace,
  { events, starts, before }: Row,
  view: Span,
  faintest: number,
): Label[] {
  const width = pixels.length;
  const pixel = (view.end - view.start) / width;
  const fill = (from: number, to: number, type: number, opacity: number) => {
    const strength = trace.types.kind[type] === "idle" ? IDLE_OPACITY * opacity : opacity;
    pixels.fill(paint(trace.types.colour[type]) | (Math.round(255 * strength) << 24), from, to);
  };
  const labels: Label[] = [];
  let i = Math.max(0, seek(starts, view.start) - 1);
  while (i < starts.length && starts[i] < view.end) {
    const left = (starts[i] - view.start) / pixel;
    const size = (before[i + 1] - before[i]) / pixel;
    if (size >= 1 || left < 0) {
      const event = events[i++];
      // A seam between neighbours shows where one ends.
      const right = Math.round(left + size) - (size >= WIDE ? 1 : 0);
      const [from, to] = [Math.max(0, Math.round(left)), Math.min(width, right)];
      if (to > from) fill(from, to, trace.type[event], 1);
      if (to > from && size >= WIDE) labels.push({ event, from: Math.round(left), to: right });
      continue;
    }
    const column = Math.floor(left);
    let next = seek(starts, view.start + (column + 1) * pixel, i + 1);
    // Wide events on either side may fill the rest of the pixel.
    const wideFollows = before[next] - before[next - 1] >= pixel && next - 1 > i;
    if (wideFollows) next--;
    const edge = view.start + column * pixel;
    const leading = i > 0 ? Math.max(0, starts[i - 1] + before[i] - before[i - 1] - edge) : 0;
    const trailing = wideFollows ? edge + pixel - starts[next] : 0;
    const busy = before[next] - before[i];
    const middle = Math.min(next, seek(before, before[i] + busy / 2, i + 1)) - 1;
    const opacity = faintest + (1 - faintest) * Math.min(1, (leading + busy + trailing) / pixel);
    // A wide event that ends in this pixel keeps it.
    if (pixels[column] === 0) fill(column, column + 1, trace.type[events[middle]], opacity);
    i = next;
  }
  return labels;
}
