// Which columns fit, and how wide each is.

import { figure, isNumber } from "../figures";
import type { Column } from "../model";

export const BAR_WIDTH = 64;
const CHARACTER = 7.3;
const PADDING = 16;
const SAMPLED_ROWS = 300;
const TEXT_WIDTH = { least: 130, label: 200, source: 420, most: 720 };
const FIRST_ROWS = 30;

export interface Slot {
  column: number;
  least: number;
  /** Enough to read most of its cells. */
  enough: number;
  wanted: number;
}

/** The column that names a row. */
export function labelColumn(columns: Column[]): number {
  const named = columns.findIndex(({ unit }) => ["text", "code", "location"].includes(unit));
  return Math.max(0, named);
}

/** Widths come from the first rows and a spread of the others: measuring all would be slow. */
export function measure(columns: Column[], indent = 0): Slot[] {
  const label = labelColumn(columns);
  return columns.map(({ title, values, unit, bar, summed }, column) => {
    const stride = Math.ceil(values.length / SAMPLED_ROWS);
    const lengths: number[] = [];
    for (let row = 0; row < values.length; row += row < SAMPLED_ROWS ? 1 : stride) {
      lengths.push(figure(values[row], unit).length);
    }
    // A figure is never cut, and a few long names far down must not take the others' room.
    const length = isNumber(unit)
      ? Math.max(summed ? (unit === "share" ? 5 : 7) : 0, ...lengths)
      : Math.max(
          ...lengths.slice(0, FIRST_ROWS),
          lengths.toSorted((a, b) => a - b)[Math.floor(0.8 * lengths.length)] ?? 0,
        );
    const extra =
      (bar ? BAR_WIDTH + 6 : unit === "category" ? 8 : 0) + (column === label ? indent : 0);
    const character = unit === "code" || unit === "location" ? CHARACTER : 0.94 * CHARACTER;
    const wanted = Math.ceil(
      Math.max(length * character + extra, title.length * 6.2 + 8) + PADDING,
    );
    if (isNumber(unit)) return { column, least: wanted, enough: wanted, wanted };
    const least = Math.min(wanted, column === label ? TEXT_WIDTH.label : TEXT_WIDTH.least);
    const room = title === "source" ? TEXT_WIDTH.source : 1.5 * least;
    return {
      column,
      least,
      enough: Math.min(wanted, room),
      wanted: Math.min(wanted, TEXT_WIDTH.most),
    };
  });
}

/** Detail columns go, from the right, until the others have room to be read. */
export function fit(columns: Column[], slots: Slot[], width: number): Slot[] {
  const kept = [...slots];
  while (kept.reduce((total, slot) => total + slot.enough, 0) > width) {
    const last = kept.findLastIndex((slot) => columns[slot.column].detail);
    if (last < 0) break;
    kept.splice(last, 1);
  }
  return kept;
}

export function template(slots: Slot[]): string {
  return slots.map(({ least, wanted }) => `minmax(${least}px, ${wanted}px)`).join(" ");
}
