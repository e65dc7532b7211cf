// Draws one frame of the timeline.

import { colour } from "../palette";
import { tickStep, ticks } from "../plots/axis";
import type { Marks } from "./marks";
import { type Row, type Span, seek, spanOf, type Trace } from "./trace";
import { type Band, bandOf, ROW, RULER, rowTop } from "./window";

export interface Scene {
  trace: Trace;
  bands: Band[];
  view: Span;
  marks: Marks | null;
  range: Span | null;
  /** The event to outline, or -1. */
  current: number;
  width: number;
  height: number;
  scroll: number;
}

const DIMMED = 0.18;
const CHARACTER = 6.4;
const NARROWEST_LABEL = 28;
const LABEL_INK = "#14181c";
/** A pixel that is partly busy is drawn in one of this many strengths. */
const STRENGTHS = 4;

export function draw(canvas: HTMLCanvasElement, scene: Scene) {
  const { trace, bands, marks, width, height, scroll } = scene;
  const density = window.devicePixelRatio || 1;
  const [across, down] = [Math.round(width * density), Math.round(height * density)];
  if (canvas.width !== across || canvas.height !== down) {
    Object.assign(canvas, { width: across, height: down });
  }
  const pen = canvas.getContext("2d");
  if (!pen) return;
  const { color: ink, fontFamily, outlineColor: accent } = getComputedStyle(canvas);
  pen.setTransform(density, 0, 0, density, 0, 0);
  pen.clearRect(0, 0, width, height);
  pen.font = `11px ${fontFamily}`;
  pen.textBaseline = "middle";
  for (const band of bands) {
    pen.globalAlpha = 0.1;
    pen.fillStyle = ink;
    pen.fillRect(0, band.top + band.height - scroll - 1, width, 1);
    for (let depth = 0; depth < band.depth; depth++) {
      const y = rowTop(band, depth) - scroll;
      if (y + ROW < RULER || y > height) continue;
      drawRow(pen, scene, trace.rows[band.firstRow + depth], y, marks ? DIMMED : 1, ink);
      if (marks) drawRow(pen, scene, marks.rows[band.firstRow + depth], y, 1, ink);
    }
  }
  drawCurrent(pen, scene, ink);
  drawRuler(pen, scene, ink);
  drawRange(pen, scene, accent);
}

/**
 * Events narrower than a pixel are drawn together: the pixel takes the colour of the event in the
 * middle of its busy time, and is the paler the less of it is busy.
 */
function drawRow(
  pen: CanvasRenderingContext2D,
  { trace, view, width, marks }: Scene,
  { events, starts, before }: Row,
  y: number,
  alpha: number,
  ink: string,
) {
  const pixel = (view.end - view.start) / width;
  const { name, colour: colours, kind } = trace.types;
  const faintest = marks && alpha === 1 ? 1 : 0.3;
  const run = { from: 0, to: 0, paint: "", strength: 0 };
  const flush = () => {
    if (run.to <= run.from) return;
    pen.globalAlpha = alpha * run.strength;
    pen.fillStyle = colour(run.paint);
    pen.fillRect(run.from, y, run.to - run.from, ROW - 1);
  };
  const fill = (from: number, to: number, paint: string, strength: number) => {
    if (from !== run.to || paint !== run.paint || strength !== run.strength) {
      flush();
      run.from = from;
    }
    Object.assign(run, { to, paint, strength });
  };
  const labels: [number, number, number][] = [];
  let i = Math.max(0, seek(starts, view.start) - 1);
  while (i < starts.length && starts[i] < view.end) {
    const left = (starts[i] - view.start) / pixel;
    const size = (before[i + 1] - before[i]) / pixel;
    if (size >= 1 || left < 0) {
      const type = trace.type[events[i++]];
      // A seam between neighbours shows where one ends.
      const right = Math.round(left + size) - (size >= 5 ? 1 : 0);
      const [from, to] = [Math.max(0, Math.round(left)), Math.min(width, right)];
      if (to > from) fill(from, to, colours[type], kind[type] === "idle" ? 0.35 : 1);
      if (to - from >= NARROWEST_LABEL) labels.push([type, from, to]);
      continue;
    }
    const column = Math.floor(left);
    let next = seek(starts, view.start + (column + 1) * pixel, i + 1);
    if (before[next] - before[next - 1] >= pixel && next - 1 > i) next--;
    const busy = before[next] - before[i];
    const middle = Math.min(next, seek(before, before[i] + busy / 2, i + 1)) - 1;
    const level = Math.min(1, Math.round((busy / pixel) * STRENGTHS) / STRENGTHS);
    const paint = colours[trace.type[events[middle]]];
    fill(column, column + 1, paint, faintest + (1 - faintest) * level);
    i = next;
  }
  flush();
  pen.globalAlpha = alpha < 1 ? 0.4 : 1;
  for (const [type, from, to] of labels) {
    const room = Math.floor((to - from - 6) / CHARACTER);
    const line = trace.lines[trace.types.line[type]];
    const text = line && name[type].endsWith(line[0]) ? `${name[type]}  ${line[1]}` : name[type];
    const label = text.length > room ? `${text.slice(0, room - 1)}…` : text;
    pen.fillStyle = alpha < 1 || kind[type] === "idle" ? ink : LABEL_INK;
    pen.fillText(label, from + 3, y + ROW / 2, to - from - 5);
  }
}

function toPixels({ view, width }: Scene, span: Span): [number, number] {
  const x = (time: number) =>
    Math.max(-2, Math.min(width + 2, ((time - view.start) / (view.end - view.start)) * width));
  return [x(span.start), Math.max(1, x(span.end) - x(span.start))];
}

function drawCurrent(pen: CanvasRenderingContext2D, scene: Scene, ink: string) {
  const { trace, bands, current, scroll } = scene;
  if (current < 0) return;
  const band = bands[bandOf(bands, trace.rowOf[current])];
  const depth = trace.rowOf[current] - band.firstRow;
  if (depth >= band.depth) return;
  const [x, size] = toPixels(scene, spanOf(trace, current));
  Object.assign(pen, { globalAlpha: 1, strokeStyle: ink, lineWidth: 1.5 });
  pen.strokeRect(x, rowTop(band, depth) - scroll, size, ROW - 1);
}

function drawRange(pen: CanvasRenderingContext2D, scene: Scene, accent: string) {
  if (!scene.range) return;
  const [x, size] = toPixels(scene, scene.range);
  Object.assign(pen, { globalAlpha: 0.16, fillStyle: accent });
  pen.fillRect(x, 0, size, scene.height);
  pen.globalAlpha = 1;
  for (const edge of [x, x + size - 1]) pen.fillRect(edge, 0, 1, scene.height);
}

function drawRuler(pen: CanvasRenderingContext2D, scene: Scene, ink: string) {
  const { view, width, height } = scene;
  const count = width / 110;
  const step = tickStep(view.end - view.start, count);
  pen.clearRect(0, 0, width, RULER);
  pen.fillStyle = ink;
  pen.globalAlpha = 0.05;
  pen.fillRect(0, 0, width, RULER);
  for (const time of ticks(view.start, view.end, count)) {
    const x = Math.round(((time - view.start) / (view.end - view.start)) * width);
    pen.globalAlpha = 0.1;
    pen.fillRect(x, 0, 1, height);
    pen.globalAlpha = 0.7;
    pen.fillText(instant(time, step, view.end), x + 4, RULER / 2);
  }
}

const UNITS = ["ns", "µs", "ms", "s"];

/** A time on the clock, in the unit that suits `size`, with the digits that tell `step` apart. */
export function instant(time: number, step: number, size = time): string {
  const power = Math.max(0, Math.min(3, Math.floor(Math.log10(Math.abs(size) || 1) / 3)));
  const places = 3 * power - Math.floor(Math.log10(Math.max(1, step)) + 1e-9);
  return `${(time / 1000 ** power).toFixed(Math.max(0, places))} ${UNITS[power]}`;
}
