import { figure } from "../figures";
import type { Shares } from "../model";
import { colour } from "../palette";
import "./plots.css";

export function ShareBar({ shares }: { shares: Shares }) {
  const parts = shares.parts.filter((part) => part.value > 0);
  const total = parts.reduce((sum, part) => sum + part.value, 0);
  if (total === 0) return null;
  return (
    <div class="shares">
      <div class="share-bar">
        {parts.map((part, index) => (
          <i
            key={index}
            style={{ flexGrow: (1000 * part.value) / total, background: colour(part.colour) }}
            title={`${part.label} ${figure(part.value, shares.unit)}`}
          />
        ))}
      </div>
      <div class="legend">
        {parts.map((part, index) => (
          <span key={index} title={part.tip}>
            <i class="swatch" style={{ background: colour(part.colour) }} />
            {part.label} {figure(part.value / total, "share")}{" "}
            <span class="muted">{figure(part.value, shares.unit)}</span>
          </span>
        ))}
      </div>
    </div>
  );
}
