// What lights up in each pane for the line that is pointed at.

import type { PaneKind, Program, StageText } from "./payload";

/** Not lit; related, as a caller or another op of the same line; the counterpart itself. */
export const DARK = 0;
export const FAINT = 1;
export const BRIGHT = 2;

export type Target =
  { pane: PaneKind; line: number; end?: number } | { pane: null; primitive: string };

export interface Light {
  sites: Uint8Array;
  source: Uint8Array;
}

export function sitesOf({ starts, sites }: StageText, line: number, end = line): number[] {
  const found = new Set<number>();
  const stop = starts[Math.min(end + 1, starts.length - 1)];
  for (let at = starts[line]; at < stop; at++) found.add(sites[at]);
  return [...found];
}

export function lightFor(program: Program, target: Target): Light {
  const { stacks, site_stacks, site_primitives } = program;
  const sites = new Uint8Array(site_stacks.length);
  const source = new Uint8Array(program.source.length);
  if (target.pane === "source") {
    const levels = stacks.map((stack) => {
      if (stack.at(-1) === target.line) return BRIGHT;
      return stack.includes(target.line) ? FAINT : DARK;
    });
    source[target.line] = BRIGHT;
    return { sites: sites.map((_, site) => levels[site_stacks[site]]), source };
  }
  let own: number[];
  if (target.pane === null) {
    own = [...site_primitives.keys()].filter((site) => site_primitives[site] === target.primitive);
  } else {
    const stage = program.stages[target.pane];
    own = stage ? sitesOf(stage, target.line, target.end) : [];
    const lit = new Set(own.map((site) => site_stacks[site]));
    site_stacks.forEach((stack, site) => {
      if (lit.has(stack)) sites[site] = FAINT;
    });
  }
  for (const site of own) {
    sites[site] = BRIGHT;
    stacks[site_stacks[site]].forEach((row, depth, stack) => {
      source[row] = Math.max(source[row], depth === stack.length - 1 ? BRIGHT : FAINT);
    });
  }
  return { sites, source };
}

/** How brightly each line of a stage is lit. */
export function lineLevels({ starts, sites }: StageText, light: Light): Uint8Array {
  const levels = new Uint8Array(starts.length - 1);
  for (let line = 0; line < levels.length; line++) {
    for (let at = starts[line]; at < starts[line + 1]; at++) {
      levels[line] = Math.max(levels[line], light.sites[sites[at]]);
    }
  }
  return levels;
}

export function brightest(levels: Uint8Array, from = 0, to = levels.length - 1): number {
  let most = DARK;
  for (let line = from; line <= to && most < BRIGHT; line++) {
    if (levels[line] > most) most = levels[line];
  }
  return most;
}

/** The lines that are lit the brightest. */
export function litLines(levels: Uint8Array | null): number[] {
  const lines: number[] = [];
  const most = levels ? brightest(levels) : DARK;
  if (!levels || most === DARK) return lines;
  for (let line = 0; line < levels.length; line++) if (levels[line] === most) lines.push(line);
  return lines;
}
