// The sides of a comparison, row by row on one scale.

import { figure } from "../figures";
import type * as model from "../model";
import { colour, hasColour, seriesColour } from "../palette";
import { largest } from "../table/Cell";
import { Legend } from "./Legend";

export function PairedBars({ block }: { block: model.PairedBars }) {
  const scale = largest(block.pairs.flatMap((pair) => pair.values));
  return (
    <>
      <Legend labels={block.sides} />
      <div class="pairs">
        {block.pairs.map(({ label, values, note }, row) => (
          <div key={row} class="pair">
            <span class="clip" title={label}>
              {hasColour(label) && <i class="swatch" style={{ background: colour(label) }} />}
              {label}
            </span>
            <div>
              {values.map((value, side) => (
                <div key={side} class="pair-side" title={block.sides[side]}>
                  <i
                    style={{
                      width: `calc((100% - 70px) * ${Math.abs(value ?? 0) / scale})`,
                      background: seriesColour(side),
                    }}
                  />
                  <span class={value ? "" : "muted"}>{figure(value, block.unit) || "–"}</span>
                </div>
              ))}
            </div>
            <span class="muted">{note}</span>
          </div>
        ))}
      </div>
    </>
  );
}
