// The ops around one op, as boxes from left to right.

import { useRef } from "preact/hooks";
import { useSize } from "../size";
import { neighbourhood, type Op } from "./dataflow";
import { contents, type Ir } from "./IrPane";

const MOST_IN_LAYER = 5;
const BOX_HEIGHT = 34;
const ROW = BOX_HEIGHT + 8;
const GAP = 36;
const NARROW = 760;

interface Props {
  ir: Ir;
  centre: Op;
  choose(op: Op): void;
  /** A figure to show on an op. */
  detail?(op: Op): string | undefined;
}

export function Graph({ ir, centre, choose, detail }: Props) {
  const ref = useRef<HTMLDivElement>(null);
  const { width } = useSize(ref);
  const layers = neighbourhood(centre, width < NARROW ? 1 : 2, MOST_IN_LAYER);
  const height = ROW * Math.max(...layers.map(({ ops, more }) => ops.length + (more ? 0.5 : 0)));
  const box = Math.min(230, (width + GAP) / layers.length - GAP);
  const left = (layer: number) => layer * (box + GAP);
  const top = (layer: number, row: number) => {
    const { ops, more } = layers[layer];
    return (height - ROW * (ops.length + (more ? 0.5 : 0))) / 2 + row * ROW;
  };
  const places = new Map(
    layers.flatMap(({ ops }, layer) =>
      ops.map((op, row) => [op, { layer, x: left(layer), y: top(layer, row) }] as const),
    ),
  );
  const edges = [...places].flatMap(([op, to]) =>
    op.inputs.flatMap(({ op: source }) => {
      const from = places.get(source);
      // An edge that skipped a layer would pass behind its boxes.
      if (from?.layer !== to.layer - 1) return [];
      const [x, y, endY] = [from.x + box, from.y + BOX_HEIGHT / 2, to.y + BOX_HEIGHT / 2];
      const middle = (x + to.x) / 2;
      return `M${x},${y}C${middle},${y} ${middle},${endY} ${to.x},${endY}m-5,-3l5,3l-5,3`;
    }),
  );
  return (
    <div
      class="graph"
      ref={ref}
      role="group"
      aria-label="Dataflow"
      style={{ height: `${height}px` }}
    >
      <svg width={width} height={height} aria-hidden="true">
        <path d={edges.join("")} />
      </svg>
      {[...places].map(([op, { x, y }], index) => {
        const [first] = op.outputs;
        const names = op.outputs.slice(0, 8).map((value) => ir.names.get(value) ?? value.name);
        const type = op.outputs.length === 1 ? first.type : "";
        return (
          <button
            key={index}
            type="button"
            class="node"
            aria-current={op === centre}
            title={`${names.join(", ")} ${type}`}
            style={{ left: `${x}px`, top: `${y}px`, width: `${box}px`, height: `${BOX_HEIGHT}px` }}
            onClick={() => choose(op)}
          >
            <div class="clip">
              <b class="syntax-op">{op.label}</b> {names.join(", ")}
            </div>
            <div class="clip muted">
              {[detail?.(op), type, contents(ir, op.line)].filter(Boolean).join("  ")}
            </div>
          </button>
        );
      })}
      {layers.map(
        ({ ops, more }, layer) =>
          more > 0 && (
            <span
              key={layer}
              class="more muted"
              style={{ left: `${left(layer)}px`, top: `${top(layer, ops.length) - 6}px` }}
            >
              and {more} more
            </span>
          ),
      )}
    </div>
  );
}
