// The lines that differ from an earlier report's.

import { useMemo } from "preact/hooks";
import { VirtualList } from "../VirtualList";
import { LINE_HEIGHT } from "./Pane";
import type { Stage } from "./payload";
import { Syntax } from "./Syntax";

const CLASSES: Record<string, string | undefined> = {
  "+": "added",
  "-": "removed",
  "@": "heading",
};

export function Diff({ payload }: { payload: { stage: Stage; text: string } }) {
  const lines = useMemo(() => payload.text.split("\n").slice(1), [payload]);
  return (
    <div class="pane">
      <VirtualList
        aria-label="Changes"
        tabIndex={0}
        count={lines.length}
        minWidth="max-content"
        rowHeight={LINE_HEIGHT}
        row={(index) => {
          const [sign, text] = [lines[index][0], lines[index].slice(1)];
          return (
            <div key={index} class={`ir-line ${CLASSES[sign] ?? ""}`}>
              <span class="fold">{sign === "@" ? "⋯" : sign}</span>
              {sign !== "@" && <Syntax text={text} stage={payload.stage} />}
            </div>
          );
        }}
      />
    </div>
  );
}
