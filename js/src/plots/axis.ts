// Round positions for the marks on an axis.

import type { NumberUnit } from "../model";

export function tickStep(span: number, count: number, unit: NumberUnit = "count"): number {
  const rough = span / Math.max(1, count);
  if (unit === "bytes") return 2 ** Math.ceil(Math.log2(rough));
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
}

export function ticks(low: number, high: number, count: number, unit?: NumberUnit): number[] {
  const step = tickStep(high - low, count, unit);
  if (!(step > 0 && Number.isFinite(step))) return [];
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
}

export function logTicks(low: number, high: number, count: number): number[] {
  const first = Math.floor(Math.log10(low));
  const decades = Math.ceil(Math.log10(high)) - first;
  const factors = 3 * decades <= count + 3 ? [1, 2, 5] : [1];
  return Array.from({ length: decades + 1 }, (_, i) => factors.map((f) => f * 10 ** (first + i)))
    .flat()
    .filter((tick) => tick >= low && tick <= high);
}

export function extent(lists: number[][]): [number, number] {
  let low = Number.POSITIVE_INFINITY;
  let high = Number.NEGATIVE_INFINITY;
  for (const list of lists) {
    for (const value of list) {
      low = Math.min(low, value);
      high = Math.max(high, value);
    }
  }
  return low <= high ? [low, high] : [0, 1];
}

/** "2.00 ms" on an axis is "2 ms". */
export function trimZeros(label: string): string {
  return label.replace(/(\.\d*?)0+(?!\d)/, "$1").replace(/\.(?!\d)/, "");
}
