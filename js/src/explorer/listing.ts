// The lines of one stage's text: what folds, what is metadata, and which rows are in view.

import type { Stage } from "./payload";

const STRING = String.raw`"(?:[^"\\]|\\.)*"`;
const METADATA = /, (?:metadata|backend_config|frontend_attributes|statistics)=(?=[{"])/g;
const BRACKET = new RegExp(`${STRING}|[{}]`, "g");
const TABLE = /^(?:FileNames|FunctionNames|FileLocations|StackFrames)$|^\d+ ["{]/;
const FUSION = / fusion\(.*?, calls=(%[\w.-]+)/;
const REDUCER = / (?!call\()[a-z-]+\(.*?, to_apply=(%[\w.-]+)/;
const MLIR_METADATA = / \{jax\.result_info = "(?:[^"\\]|\\.)*"\}/g;

export interface Listing {
  stage: Stage;
  lines: string[];
  /** For a line that opens a fold, the last line that the fold hides; otherwise 0. */
  foldEnds: Int32Array;
  /** For a fusion, the first line of its computation, which unfolds under it. */
  fused: Map<number, number>;
  /** The line whose fold holds each line, or -1. */
  parents: Int32Array;
  /** The line that a pane opens on. */
  entry: number;
}

function indentOf(line: string): number {
  return line.length - line.trimStart().length;
}

/** Indentation gives the folds. One that ends with a lone bracket hides that line too. */
export function readListing(text: string, stage: Stage): Listing {
  const lines = text.trimEnd().split("\n");
  const foldEnds = new Int32Array(lines.length);
  const parents = new Int32Array(lines.length).fill(-1);
  const open: { line: number; indent: number }[] = [];
  let last = 0;
  const close = (line: number, end: number) => {
    if (end > line) foldEnds[line] = end;
  };
  lines.forEach((text, line) => {
    if (text.trim() === "") return;
    const indent = indentOf(text);
    for (let top = open.at(-1); top && top.indent >= indent; top = open.at(-1)) {
      open.pop();
      if (top.indent === indent && last > top.line && text.trim() === "}") {
        close(top.line, line);
        parents[line] = top.line;
        last = line;
        return;
      }
      close(top.line, last);
    }
    parents[line] = open.at(-1)?.line ?? -1;
    open.push({ line, indent });
    last = line;
  });
  for (const top of open) close(top.line, last);
  const start = { jaxpr: "{ lambda", stablehlo: "module", hlo: "ENTRY " }[stage];
  const entry = lines.findLastIndex((line) => line.startsWith(start));
  const fused = new Map(stage === "hlo" ? callers(lines, foldEnds, FUSION) : []);
  for (const [fusion, computation] of fused) {
    if (parents[computation] < 0) parents[computation] = fusion;
    else fused.delete(fusion);
  }
  return { stage, lines, foldEnds, fused, parents, entry: Math.max(0, entry) };
}

/** Each line that `pattern` finds a call on, with the line of the computation above that it calls. */
function callers(lines: string[], foldEnds: Int32Array, pattern: RegExp): [number, number][] {
  const computations = new Map<string | undefined, number>();
  const pairs: [number, number][] = [];
  lines.forEach((text, line) => {
    if (text[0] === "%" && foldEnds[line]) computations.set(text.split(" ", 1)[0], line);
    const called = computations.get(pattern.exec(text)?.[1]);
    if (called !== undefined && foldEnds[called] < line) pairs.push([line, called]);
  });
  return pairs;
}

/** The insides of single ops start out folded. */
export function initialFolds({ stage, lines, foldEnds, fused }: Listing): Set<number> {
  const reducers = stage === "hlo" ? callers(lines, foldEnds, REDUCER) : [];
  return new Set([...fused.keys(), ...reducers.map(([, computation]) => computation)]);
}

/** How many lines a line hides when it is folded. */
export function foldSize({ foldEnds, fused }: Listing, line: number): number {
  const computation = fused.get(line);
  if (computation !== undefined) return foldEnds[computation] - computation + 1;
  return foldEnds[line] && foldEnds[line] - line;
}

/** The lines whose folds hold a line, innermost first. */
export function ancestors({ parents }: Listing, line: number): number[] {
  const found: number[] = [];
  for (let at = parents[line]; at >= 0; at = parents[at]) found.push(at);
  return found;
}

/** The lines that show, in order. */
export function visibleLines(listing: Listing, folded: Set<number>, metadata: boolean): number[] {
  const { lines, foldEnds, fused } = listing;
  const moved = new Set(fused.values());
  const terse = listing.stage === "hlo" && !metadata;
  const rows: number[] = [];
  const add = (first: number, last: number) => {
    for (let line = first; line <= last; line++) {
      if (line !== first && moved.has(line)) {
        line = foldEnds[line] + Number(lines[foldEnds[line] + 1] === "");
      } else if (!terse || (lines[line] !== "" && !TABLE.test(lines[line]))) {
        rows.push(line);
        const computation = fused.get(line);
        if (folded.has(line)) line = Math.max(line, foldEnds[line]);
        else if (computation !== undefined) add(computation, foldEnds[computation]);
      }
    }
  };
  add(0, lines.length - 1);
  return rows;
}

export function unfolded(listing: Listing, folded: Set<number>, line: number): Set<number> {
  const opened = new Set(folded);
  for (const ancestor of ancestors(listing, line)) opened.delete(ancestor);
  return opened.size === folded.size ? folded : opened;
}

export function withoutMetadata(text: string, stage: Stage): string {
  if (stage === "jaxpr") return text;
  if (stage === "stablehlo") return text.replace(MLIR_METADATA, "");
  if (text.startsWith("HloModule ")) return text.split(",", 1)[0];
  let kept = "";
  let from = 0;
  METADATA.lastIndex = 0;
  for (let found = METADATA.exec(text); found; found = METADATA.exec(text)) {
    kept += text.slice(from, found.index);
    from = METADATA.lastIndex = endOfValue(text, METADATA.lastIndex);
  }
  return (kept + text.slice(from)).replace(/\/\*index=\d+\*\//g, "");
}

function endOfValue(text: string, start: number): number {
  let depth = 0;
  BRACKET.lastIndex = start;
  for (let mark = BRACKET.exec(text); mark; mark = BRACKET.exec(text)) {
    depth += Number(mark[0] === "{") - Number(mark[0] === "}");
    if (depth === 0) return BRACKET.lastIndex;
  }
  return text.length;
}
