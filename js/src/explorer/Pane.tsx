// What all panes share: a title, steps through the marked lines, the keyboard, and scrolling.

import type { ComponentChildren } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { figure } from "../figures";
import { useSize } from "../size";
import { rowAfterKey, VirtualList } from "../VirtualList";

export const LINE_HEIGHT = 18;
export const PANE_HEIGHT = 22 * LINE_HEIGHT;

/** Lines that the pane steps through: matches, the uses of a value, or what is lit. */
export interface Marks {
  lines: number[];
  noun: string;
  /** Whether the pane should bring one of them into view. */
  follow: boolean;
}

interface Props {
  title: string;
  /** The line that each row shows. */
  rows: number[];
  marks: Marks;
  /** The line that is held. Whenever this object changes, the line scrolls into view. */
  cursor: { line: number } | null;
  /** The line whose fold holds each line, or -1. */
  parents?: Int32Array;
  /** The line that is on top at first. */
  start?: number;
  row(line: number): { classes: string; content: ComponentChildren };
  point(line: number | null): void;
  hold(line: number): void;
  /** Asks for a line to be shown, which a fold may hide. */
  expose?(line: number): void;
  onKey?(key: string, line: number): boolean;
}

export function Pane(props: Props) {
  const { title, rows, marks, cursor } = props;
  const ref = useRef<HTMLDivElement>(null);
  const [step, setStep] = useState<{ marks: Marks; index: number; line: number } | null>(null);
  const stepped = step?.marks === marks ? step : null;

  const rowOfLine = useMemo(() => new Map(rows.map((line, row) => [line, row])), [rows]);
  // A widget is drawn before it is on the page, where nothing can scroll.
  const onPage = useSize(ref).width > 0;

  /** The row that shows a line, or the fold that hides it. */
  function rowOf(line: number): number {
    let at = line;
    while (at >= 0 && !rowOfLine.has(at)) at = props.parents?.[at] ?? -1;
    return rowOfLine.get(at) ?? 0;
  }

  /** Leaves the pane where it is if one of the lines is in view. */
  function show(lines: number[], offset = PANE_HEIGHT / 3) {
    const list = ref.current?.querySelector(".list");
    if (!list || lines.length === 0) return;
    const tops = lines.map((line) => rowOf(line) * LINE_HEIGHT);
    const room = list.clientHeight - LINE_HEIGHT;
    if (offset && tops.some((top) => top >= list.scrollTop && top <= list.scrollTop + room)) return;
    // What lies after the start is the main function, and says more than a helper above it.
    const start = rowOf(props.start ?? 0) * LINE_HEIGHT;
    list.scrollTop = (tops.find((top) => top >= start) ?? tops[0]) - offset;
  }
  useLayoutEffect(() => show([props.start ?? 0], 0), [onPage]);
  useLayoutEffect(() => show(marks.follow ? marks.lines : []), [marks, onPage]);
  useLayoutEffect(() => show(cursor ? [cursor.line] : []), [cursor, onPage]);
  useLayoutEffect(() => show(step ? [step.line] : []), [step]);

  function move(by: number) {
    const count = marks.lines.length;
    const index = ((stepped?.index ?? Math.min(0, -by)) + by + count) % count;
    props.expose?.(marks.lines[index]);
    setStep({ marks, index, line: marks.lines[index] });
  }

  function onKeyDown(event: KeyboardEvent) {
    const top = Math.ceil((event.currentTarget as HTMLElement).scrollTop / LINE_HEIGHT);
    const at = cursor ? rowOf(cursor.line) : top - 1;
    const next = rowAfterKey(event.key, at, rows.length);
    if (next !== null) props.hold(rows[next]);
    else if (/^n$/i.test(event.key) && marks.lines.length > 0) move(event.shiftKey ? -1 : 1);
    else if (!cursor || !props.onKey?.(event.key, cursor.line)) return;
    event.preventDefault();
  }

  function lineAt(event: MouseEvent): number | null {
    const row = (event.target as HTMLElement).closest<HTMLElement>("[data-line]");
    return row && Number(row.dataset.line);
  }

  return (
    <div class="pane" ref={ref} data-pane={title}>
      <div class="pane-title">
        <b>{title}</b>
        {marks.lines.length > 0 && (
          <span class="pane-steps muted">
            {stepped && `${stepped.index + 1} of `}
            {figure(marks.lines.length, "count")} {marks.noun}
            <button type="button" title="Previous (Shift+N)" onClick={() => move(-1)}>
              ↑
            </button>
            <button type="button" title="Next (N)" onClick={() => move(1)}>
              ↓
            </button>
          </span>
        )}
      </div>
      <VirtualList
        role="listbox"
        aria-label={title}
        tabIndex={0}
        count={rows.length}
        rowHeight={LINE_HEIGHT}
        height={Math.min(PANE_HEIGHT, Math.max(rows.length + 1, 4) * LINE_HEIGHT)}
        minWidth="max-content"
        onKeyDown={onKeyDown}
        onMouseMove={(event) => props.point(lineAt(event))}
        onMouseLeave={() => props.point(null)}
        onClick={(event) => {
          const line = lineAt(event);
          if (line !== null) props.hold(line);
        }}
        row={(index) => {
          const line = rows[index];
          const { classes, content } = props.row(line);
          const current = stepped?.line === line ? "stepped" : "";
          return (
            <div
              key={line}
              role="option"
              aria-selected={cursor?.line === line}
              class={`ir-line ${classes} ${current}`}
              data-line={line}
            >
              {content}
            </div>
          );
        }}
      />
    </div>
  );
}

export const LEVEL_CLASSES = ["", "faint", "lit"];

/** The lines that hold the query, in any case. */
export function search(count: number, text: (line: number) => string, query: string): number[] {
  const lower = query.toLowerCase();
  const found: number[] = [];
  for (let line = 0; line < count; line++) {
    if (text(line).toLowerCase().includes(lower)) found.push(line);
  }
  return found;
}
