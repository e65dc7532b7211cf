// Curves over time, with their values under the pointer.

import { useMemo, useRef, useState } from "preact/hooks";
import { figure } from "../figures";
import type * as model from "../model";
import { seriesColour } from "../palette";
import { useSize } from "../size";
import { Tooltip } from "../Tooltip";
import { extent, ticks, trimZeros } from "./axis";
import { Legend } from "./Legend";

const HEIGHT = 140;
const EDGE = { left: 58, right: 24, top: 8, bottom: 18 };

export function Series({ block }: { block: model.Series }) {
  const ref = useRef<HTMLDivElement>(null);
  const { width } = useSize(ref);
  const [pointer, setPointer] = useState<number | null>(null);
  const { curves, level } = block;
  const [start, end] = extent(curves.map((curve) => curve.x));
  const [low, most] = extent([[0, level?.[1] ?? 0], ...curves.map((curve) => curve.y)]);
  const high = most * 1.08 || 1;
  const across = (width - EDGE.left - EDGE.right) / (end - start || 1);
  const x = (value: number) => EDGE.left + (value - start) * across;
  const y = (value: number) =>
    EDGE.top + ((high - value) / (high - low)) * (HEIGHT - EDGE.top - EDGE.bottom);
  const paths = useMemo(
    () => curves.map((curve) => curve.x.map((at, i) => `${x(at)},${y(curve.y[i])}`).join(" ")),
    [block, width],
  );
  const whole = (mark: number) => block.x_unit !== "count" || Number.isInteger(mark);
  return (
    <>
      <div
        ref={ref}
        class="plot"
        onPointerMove={(event) => setPointer(event.offsetX)}
        onPointerLeave={() => setPointer(null)}
      >
        <svg width={width} height={HEIGHT} role="img" aria-label={block.title ?? "Curves"}>
          {ticks(low, high, 4, block.y_unit).map((mark) => (
            <g key={mark} transform={`translate(0 ${y(mark)})`}>
              <line class="grid" x1={EDGE.left} x2={width - EDGE.right} />
              <text x={EDGE.left - 6} y={4} text-anchor="end">
                {trimZeros(figure(mark, block.y_unit))}
              </text>
            </g>
          ))}
          {ticks(start, end, width / 100)
            .filter(whole)
            .map((mark) => (
              <text key={mark} x={x(mark)} y={HEIGHT - 4} text-anchor="middle">
                {trimZeros(figure(mark, block.x_unit))}
              </text>
            ))}
          {paths.map((points, index) => (
            <g key={index} style={{ color: seriesColour(index) }}>
              {curves.length === 1 && (
                <polygon class="area" points={`${x(start)},${y(0)} ${points} ${x(end)},${y(0)}`} />
              )}
              <polyline class="curve" points={points} />
            </g>
          ))}
          {level && (
            <g transform={`translate(0 ${y(level[1])})`}>
              <line class="level" x1={EDGE.left} x2={width - EDGE.right} />
              <text x={width - EDGE.right} y={-3} text-anchor="end">
                {level[0]} {figure(level[1], block.y_unit)}
              </text>
            </g>
          )}
          {pointer !== null && (
            <line class="grid" x1={pointer} x2={pointer} y2={HEIGHT - EDGE.bottom} />
          )}
        </svg>
        {pointer !== null && (
          <Tooltip x={pointer} y={0} width={width} height={HEIGHT}>
            <Readings block={block} at={start + (pointer - EDGE.left) / across} />
          </Tooltip>
        )}
      </div>
      {curves.length > 1 && <Legend labels={curves.map((curve) => curve.label)} />}
    </>
  );
}

function Readings({ block, at }: { block: model.Series; at: number }) {
  return (
    <>
      {block.curves.map(({ label, x, y }, index) => {
        const nearest = x.reduce(
          (best, v, i) => (Math.abs(v - at) < Math.abs(x[best] - at) ? i : best),
          0,
        );
        return (
          <div key={index}>
            {label} <b>{figure(y[nearest], block.y_unit)}</b>{" "}
            <span class="muted">at {figure(x[nearest], block.x_unit)}</span>
          </div>
        );
      })}
    </>
  );
}
