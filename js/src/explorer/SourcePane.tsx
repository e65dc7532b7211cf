// The user's lines that a program came from.

import { useMemo } from "preact/hooks";
import { shortPath } from "../figures";
import { Python } from "../python";
import { litLines } from "./lighting";
import { LEVEL_CLASSES, type Marks, Pane, search } from "./Pane";
import type { Program } from "./payload";

interface Props {
  program: Program;
  levels: Uint8Array | null;
  /** Whether the light comes from another pane. */
  follow: boolean;
  query: string;
  cursor: { line: number } | null;
  point(line: number | null): void;
  hold(line: number): void;
}

export function SourcePane({ program, levels, follow, query, ...rest }: Props) {
  const { source } = program;
  const rows = useMemo(() => [...source.keys()], [source]);
  const linked = useMemo(() => new Set(program.stacks.flat()), [program]);
  const matches = useMemo(
    () => ({
      lines: query ? search(source.length, (line) => source[line].text, query) : [],
      noun: "found",
      follow: true,
    }),
    [source, query],
  );
  const lit = useMemo<Marks>(
    () => ({ lines: follow ? litLines(levels) : [], noun: "lit", follow }),
    [levels, follow],
  );
  return (
    <Pane
      {...rest}
      title="source"
      rows={rows}
      marks={query ? matches : lit}
      row={(index) => {
        const { line, text } = source[index];
        if (line === 0) return { classes: "heading", content: shortPath(text) };
        const found = matches.lines.includes(index) ? "found" : "";
        return {
          classes: `${LEVEL_CLASSES[levels?.[index] ?? 0]} ${found}`,
          content: (
            <>
              <span class={`line-number ${linked.has(index) ? "linked" : ""}`}>{line}</span>
              <Python text={text} />
            </>
          ),
        };
      }}
    />
  );
}
