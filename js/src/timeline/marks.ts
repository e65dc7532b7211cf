// Which events a search or a selection picks out.

import { linked, matcher, type Selection } from "../context";
import { fillRows, type Row, type Trace } from "./trace";

export interface Marks {
  /** One for each type that is picked out. */
  types: Uint8Array;
  rows: Row[];
  count: number;
}

export function findMarks(trace: Trace, filter: string, selected: Selection | null): Marks | null {
  const { name, kind, colour, about, op, line } = trace.types;
  const matches = matcher(filter);
  const [wantedOp, wantedLine] = [linked(selected, "op"), linked(selected, "line")];
  if (!matches && wantedOp < 0 && wantedLine < 0) return null;
  const types = Uint8Array.from(name, (_, i) => {
    if (!matches) return +(wantedOp >= 0 ? op[i] === wantedOp : line[i] === wantedLine);
    const place = trace.lines[line[i]] ?? [];
    return +matches([name[i], kind[i], colour[i], about[i], ...place].join("\n"));
  });
  const rows = fillRows(trace, trace.rows.length, types);
  return { types, rows, count: rows.reduce((total, row) => total + row.events.length, 0) };
}

/** What a click on an event selects in the report. */
export function selectionOf({ types, type, lines }: Trace, event: number): Selection | null {
  const [op, line] = [types.op[type[event]], types.line[type[event]]];
  if (op >= 0) return { link: `op:${op}`, label: types.name[type[event]] };
  const place = lines[line];
  return place ? { link: `line:${line}`, label: place[0] } : null;
}
