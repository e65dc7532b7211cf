// Syntax colours for one line of a jaxpr, of StableHLO or of HLO.

import type { ComponentChildren } from "preact";
import type { Stage } from "./payload";

const LONGEST_LINE = 4000;

const STRING = String.raw`(?<string>"(?:[^"\\]|\\.)*")`;
const NUMBER = String.raw`(?<number>(?<![\w.%])-?\d[\d.]*(?:e[-+]?\d+)?)`;
const PATTERNS: Record<Stage, string[]> = {
  jaxpr: [
    String.raw`(?<keyword>\b(?:lambda|let|in(?= \(| \{|$))\b)`,
    String.raw`(?<type>:\w+(?:<\w+>)?(?:\[[^\]\s]*\]|\{\S*\}))`,
    String.raw`(?<op>(?<= = )[\w-]+(?![\w-]*:))`,
    String.raw`(?<key>\w+(?==))`,
    NUMBER,
    String.raw`(?<name>[A-Za-z_]\w*)`,
  ],
  stablehlo: [
    String.raw`(?<op>"?\b(?:stablehlo|chlo|mhlo|sdy)\.\w+\b(?! = )"?)`,
    STRING,
    String.raw`(?<keyword>\b(?:module|func\.func|public|private|return|call)\b)`,
    "(?<type>tensor<[^>]*>+)",
    String.raw`(?<name>[%@][\w.-]+)`,
    NUMBER,
  ],
  hlo: [
    STRING,
    String.raw`(?<keyword>\b(?:HloModule|ENTRY|ROOT)\b)`,
    String.raw`(?<name>%[\w.-]+)`,
    String.raw`(?<type>\b[a-z]\w*\[[^\]]*\](?:\{[^}]*\})?)`,
    String.raw`(?<op>(?<= )[a-z][\w-]*(?=\())`,
    String.raw`(?<key>\w+(?==))`,
    NUMBER,
  ],
};

const compiled = (stage: Stage) => new RegExp(PATTERNS[stage].join("|"), "g");
const TOKENS = { jaxpr: compiled("jaxpr"), stablehlo: compiled("stablehlo"), hlo: compiled("hlo") };

interface Props {
  text: string;
  stage: Stage;
  /** Draws a word that may be the name of a value. */
  name?(word: string): ComponentChildren;
}

export function Syntax({ text, stage, name }: Props) {
  const shown = text.slice(0, LONGEST_LINE);
  const parts: ComponentChildren[] = [];
  let end = 0;
  for (const match of shown.matchAll(TOKENS[stage])) {
    const [word] = match;
    const kind = Object.entries(match.groups ?? {}).find(([, found]) => found)?.[0];
    const part =
      kind === "name" ? (name?.(word) ?? word) : <span class={`syntax-${kind}`}>{word}</span>;
    parts.push(shown.slice(end, match.index), part);
    end = match.index + word.length;
  }
  const cut = text.length - shown.length;
  return (
    <>
      {parts}
      {shown.slice(end)}
      {cut > 0 && <span class="muted"> … {cut} more characters</span>}
    </>
  );
}
