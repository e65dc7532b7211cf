// What ran within a range of time.

import type { Column, Table, Unit, Value } from "../model";
import type { Span, Trace } from "./trace";

/** The length of a union of spans that come in order of their start. */
class Cover {
  total = 0;
  count = 0;
  private reach = Number.NEGATIVE_INFINITY;

  add(start: number, end: number) {
    this.total += Math.max(0, end - Math.max(start, this.reach));
    this.reach = Math.max(this.reach, end);
    this.count++;
  }
}

export interface Totals {
  /** Each device's busy time. */
  busy: number[];
  /** The events of one op, or of one name; the longest first. */
  rows: { type: number; count: number; time: number }[];
}

export function totalsIn(trace: Trace, range: Span): Totals {
  const { start, duration, type, types } = trace;
  const groups = new Map<string, { type: number; cover: Cover }>();
  const covers = types.name.map((name, i) => {
    const key = `${types.op[i]} ${types.line[i]} ${types.kind[i]} ${name}`;
    const group = groups.get(key) ?? { type: i, cover: new Cover() };
    groups.set(key, group);
    return group.cover;
  });
  const devices = trace.devices.map(() => new Cover());
  for (let event = 0; event < start.length && start[event] < range.end; event++) {
    const end = Math.min(start[event] + duration[event], range.end);
    if (end <= range.start && start[event] < range.start) continue;
    const from = Math.max(start[event], range.start);
    covers[type[event]].add(from, end);
    const device = types.device[type[event]];
    if (device >= 0) devices[device].add(from, end);
  }
  const rows = [...groups.values()]
    .filter((group) => group.cover.count > 0 && types.kind[group.type] !== "step")
    .map(({ type, cover }) => ({ type, count: cover.count, time: cover.total }));
  return { busy: devices.map((cover) => cover.total), rows: rows.sort((a, b) => b.time - a.time) };
}

export function totalsTable({ types, lines }: Trace, { rows }: Totals, range: Span): Table {
  type Row = Totals["rows"][number];
  const column = (title: string, unit: Unit, tip: string, cell: (row: Row) => Value): Column => {
    const plain = { bar: unit === "share", summed: false, detail: false };
    return { title, unit, tip, values: rows.map(cell), ...plain };
  };
  const time = "How long at least one such event was running within the range. Rows can overlap.";
  const columns = [
    column("of range", "share", time, (row) => row.time / (range.end - range.start)),
    column("time", "ns", time, (row) => row.time),
    column("events", "count", "How many lie in the range, or partly in it.", (row) => row.count),
    column("name", "code", "The op or event.", (row) => types.name[row.type]),
    column("kind", "text", "What sort of event it is.", (row) => types.kind[row.type]),
    column("line", "location", "Its line.", (row) => lines[types.line[row.type]]?.[0] ?? null),
  ];
  return {
    type: "Table",
    title: null,
    columns,
    parents: null,
    subtotals: false,
    itemised: false,
    group_by: [],
    colours: rows.map((row) => types.colour[row.type]),
    pinned: 0,
    links: rows.map((row) => (types.op[row.type] < 0 ? null : `op:${types.op[row.type]}`)),
    empty: "Nothing ran in this range.",
  };
}
