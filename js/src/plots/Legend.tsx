import { seriesColour } from "../palette";

export function Legend({ labels }: { labels: string[] }) {
  return (
    <div class="legend">
      {labels.map((label, index) => (
        <span key={index} class="clip" title={label}>
          <i class="swatch" style={{ background: seriesColour(index) }} />
          {label}
        </span>
      ))}
    </div>
  );
}
