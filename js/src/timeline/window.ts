// The stretch of time on screen, and where the lanes lie.

import type { Span, Trace } from "./trace";

export const RULER = 20;
export const ROW = 16;
const LANE_GAP = 4;
const SHORTEST_NS = 50;

/** A span of this length from about this start, kept within the whole. */
function within(whole: Span, start: number, wanted: number): Span {
  const length = Math.min(Math.max(wanted, SHORTEST_NS), whole.end - whole.start);
  const from = Math.max(whole.start, Math.min(start, whole.end - length));
  return { start: from, end: from + length };
}

/** `anchor` is the fraction of the width that stays where it is. */
export function zoomed(whole: Span, view: Span, factor: number, anchor = 0.5): Span {
  const old = view.end - view.start;
  const length = Math.max(old / factor, SHORTEST_NS);
  return within(whole, view.start + anchor * (old - length), length);
}

export function panned(whole: Span, view: Span, fraction: number): Span {
  const length = view.end - view.start;
  return within(whole, view.start + fraction * length, length);
}

/** A view in which the span takes this fraction of the width. */
export function around(whole: Span, span: Span, fraction: number): Span {
  const length = Math.max((span.end - span.start) / fraction, SHORTEST_NS);
  return within(whole, (span.start + span.end - length) / 2, length);
}

export interface Band {
  top: number;
  height: number;
  firstRow: number;
  /** How many of the lane's rows show. */
  depth: number;
}

export function layOut(tracks: Trace["tracks"], opened: number[]): Band[] {
  let top = RULER;
  return tracks.map((track, index) => {
    const depth = opened.includes(index) ? track.depth : track.folded;
    const band = { top, height: depth * ROW + LANE_GAP, firstRow: track.firstRow, depth };
    top += band.height;
    return band;
  });
}

export function rowTop(band: Band, depth: number): number {
  return band.top + LANE_GAP / 2 + depth * ROW;
}

/** The index of the row at a height, or -1. */
export function rowAt(bands: Band[], y: number): number {
  const band = bands.find(({ top, height }) => y >= top && y < top + height);
  if (!band) return -1;
  const depth = Math.floor((y - rowTop(band, 0)) / ROW);
  return band.firstRow + Math.max(0, Math.min(band.depth - 1, depth));
}

export function bandOf(bands: Band[], row: number): number {
  return bands.findLastIndex((band) => band.firstRow <= row);
}
