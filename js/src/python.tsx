// Syntax colours for one line of Python.

import type { ComponentChildren } from "preact";

const KEYWORDS =
  "and|as|assert|async|await|break|class|continue|def|del|elif|else|except|False|finally|for|" +
  "from|global|if|import|in|is|lambda|None|nonlocal|not|or|pass|raise|return|True|try|while|" +
  "with|yield";
const TOKEN = new RegExp(
  [
    "(?<comment>#.*)",
    `(?<string>"(?:\\\\.|[^"\\\\])*"|'(?:\\\\.|[^'\\\\])*')`,
    `(?<keyword>\\b(?:${KEYWORDS})\\b)`,
    "(?<number>\\b\\d[\\d_]*(?:\\.\\d*)?(?:e[-+]?\\d+)?)",
  ].join("|"),
  "g",
);
const LONGEST = 1000;

export function Python({ text }: { text: string }) {
  const parts: ComponentChildren[] = [];
  let end = 0;
  for (const match of text.slice(0, LONGEST).matchAll(TOKEN)) {
    const kind = Object.entries(match.groups ?? {}).find(([, found]) => found)?.[0];
    parts.push(text.slice(end, match.index), <span class={`syntax-${kind}`}>{match[0]}</span>);
    end = match.index + match[0].length;
  }
  return (
    <>
      {parts}
      {text.slice(end)}
    </>
  );
}
