// The lines of one stage's text: what folds, what is metadata, and which rows are in view.

import type { Stage } from "./payload";

const STRING = String.raw`"(?:[^"\\]|\\.)*"`;
const METADATA = /, (?:metadata|backend_config|frontend_attributes|statistics)=(?=[{"])/g;
const BRACKET = new RegExp(`${STRING}|[{}]`, "g");
const TABLE = /^(?:FileNames|FunctionNames|FileLocations|StackFrames)$|^\d+ ["{]/;
const INLINED =
  /(?:fusion|reduce|reduce-window|scatter|sort|all-reduce)\(.*?(?:calls|to_apply)=(%[\w.-]+)/;
const MLIR_METADATA = / \{jax\.result_info = "(?:[^"\\]|\\.)*"\}/g;

export interface Listing {
  stage: Stage;
  lines: string[];
  /** For a line that opens a fold, the last line that the fold hides; otherwise 0. */
  foldEnds: Int32Array;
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
  return { stage, lines, foldEnds, parents, entry: Math.max(0, entry) };
}

/** The computations that are the inside of one op, which start out folded. */
export function initialFolds({ stage, lines, foldEnds }: Listing): Set<number> {
  const folded = new Set<number>();
  if (stage !== "hlo") return folded;
  const inlined = new Set(lines.map((line) => INLINED.exec(line)?.[1]));
  lines.forEach((text, line) => {
    if (foldEnds[line] && inlined.has(text.slice(0, text.indexOf(" ")))) folded.add(line);
  });
  return folded;
}

/** The lines that show, in order. */
export function visibleLines(listing: Listing, folded: Set<number>, metadata: boolean): number[] {
  const rows: number[] = [];
  const terse = listing.stage === "hlo" && !metadata;
  for (let line = 0; line < listing.lines.length; line++) {
    const text = listing.lines[line];
    if (terse && (text === "" || TABLE.test(text))) continue;
    rows.push(line);
    if (folded.has(line)) line = listing.foldEnds[line];
  }
  return rows;
}

/** The row that shows a line, or the fold that hides it. */
export function rowOf(rows: number[], line: number): number {
  let [low, high] = [0, rows.length - 1];
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (rows[middle] <= line) low = middle;
    else high = middle - 1;
  }
  return low;
}

export function unfolded(listing: Listing, folded: Set<number>, line: number): Set<number> {
  const opened = new Set(folded);
  for (let at = listing.parents[line]; at >= 0; at = listing.parents[at]) opened.delete(at);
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
