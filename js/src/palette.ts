// The one colour of each op category and phase, shared with the static HTML.

import palette from "../../jaxmagic/_src/display/palette.json";

const COLOURS = new Map<unknown, string>(Object.entries(palette));
const SERIES = [
  "first",
  "second",
  "third",
  "attention",
  "conv",
  "indexing",
  "collective",
  "linalg",
];

export function hasColour(name: unknown): boolean {
  return COLOURS.has(name);
}

export function colour(name: unknown): string {
  return COLOURS.get(name) ?? palette.first;
}

/** The colour of the nth curve, sample or side. */
export function seriesColour(index: number): string {
  return colour(SERIES[index % SERIES.length]);
}
