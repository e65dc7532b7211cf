// The lanes, and what the pointer does to them.

import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { useSize } from "../size";
import { Tooltip } from "../Tooltip";
import { draw, type Scene } from "./draw";
import { EventDetails } from "./Readouts";
import { eventAt, type Span } from "./trace";
import { panned, RULER, rowAt, zoomed } from "./window";

interface Props extends Omit<Scene, "width"> {
  setView(change: (view: Span) => Span): void;
  /** `done` is false while the pointer is still dragging. */
  setRange(range: Span, done: boolean): void;
  /** The event that was clicked, or -1. */
  pick(event: number): void;
  zoomTo(event: number): void;
}

interface Drag {
  x: number;
  view: Span;
  selects: boolean;
  moved: boolean;
}

const CLICK_SLACK = 3;
const WHEEL_PIXELS_TO_DOUBLE = 200;

export function Canvas({ setView, setRange, pick, zoomTo, ...scene }: Props) {
  const { trace, bands, view, marks, range, current, height, scroll } = scene;
  const frame = useRef<HTMLDivElement>(null);
  const canvas = useRef<HTMLCanvasElement>(null);
  const drag = useRef<Drag | null>(null);
  const { width } = useSize(frame);
  const [hover, setHover] = useState<{ x: number; y: number; event: number } | null>(null);
  const paint = () => canvas.current && width > 0 && draw(canvas.current, { ...scene, width });
  useLayoutEffect(
    () => void paint(),
    [trace, bands, view, marks, range, current, height, scroll, width],
  );

  // A plain wheel keeps scrolling the notebook. A pinch arrives as Ctrl and the wheel.
  useEffect(() => {
    const element = canvas.current;
    function onWheel(wheel: WheelEvent) {
      const scale = wheel.deltaMode ? 16 : 1;
      const sideways = wheel.shiftKey ? wheel.deltaX || wheel.deltaY : wheel.deltaX;
      if (wheel.ctrlKey || wheel.metaKey) {
        const factor = 2 ** ((-wheel.deltaY * scale) / WHEEL_PIXELS_TO_DOUBLE);
        const anchor = wheel.offsetX / width;
        setView((old) => zoomed(trace.whole, old, factor, anchor));
      } else if (sideways && Math.abs(sideways) >= Math.abs(wheel.deltaY)) {
        setView((old) => panned(trace.whole, old, (sideways * scale) / width));
      } else return;
      setHover(null);
      wheel.preventDefault();
    }
    element?.addEventListener("wheel", onWheel, { passive: false });
    return () => element?.removeEventListener("wheel", onWheel);
  }, [trace, width, setView]);

  const pixel = (view.end - view.start) / width;
  const timeAt = (x: number) => view.start + Math.max(0, Math.min(width, x)) * pixel;
  const between = (a: number, b: number) => ({
    start: timeAt(Math.min(a, b)),
    end: timeAt(Math.max(a, b)),
  });

  function eventUnder({ offsetX: x, offsetY: y }: MouseEvent): number {
    const row = y < RULER ? -1 : rowAt(bands, y + scroll);
    if (row < 0) return -1;
    const marked = marks ? eventAt(trace, marks.rows[row], timeAt(x), pixel) : -1;
    return marked >= 0 ? marked : eventAt(trace, trace.rows[row], timeAt(x), 2 * pixel);
  }

  function onPointerDown(pointer: PointerEvent) {
    if (pointer.button !== 0) return;
    canvas.current?.setPointerCapture(pointer.pointerId);
    const selects = pointer.shiftKey || pointer.offsetY < RULER;
    drag.current = { x: pointer.offsetX, view, selects, moved: false };
  }

  function onPointerMove(pointer: PointerEvent) {
    const { offsetX: x, offsetY: y } = pointer;
    const held = drag.current;
    if (!held) return setHover({ x, y, event: eventUnder(pointer) });
    held.moved ||= Math.abs(x - held.x) > CLICK_SLACK;
    if (!held.moved) return;
    setHover(null);
    if (held.selects) setRange(between(held.x, x), false);
    else setView(() => panned(trace.whole, held.view, (held.x - x) / width));
  }

  function onPointerUp(pointer: PointerEvent) {
    const held = drag.current;
    drag.current = null;
    if (held && !held.moved) pick(eventUnder(pointer));
    else if (held?.selects) setRange(between(held.x, pointer.offsetX), true);
  }

  const onRuler = hover !== null && hover.y < RULER;
  return (
    <div ref={frame} class="timeline-frame" style={{ height: `${height}px` }}>
      <canvas
        ref={canvas}
        class={onRuler ? "on-ruler" : ""}
        {...{ onPointerDown, onPointerMove, onPointerUp }}
        onPointerCancel={() => {
          drag.current = null;
        }}
        onPointerLeave={() => setHover(null)}
        onDblClick={(click) => zoomTo(eventUnder(click))}
        // With Shift, JupyterLab would select cells, and the browser text.
        onMouseDown={(press) => press.shiftKey && press.stopPropagation()}
        // The style sheet makes a change of theme end in one of these events.
        onTransitionEnd={paint}
        onAnimationEnd={paint}
      />
      {hover && hover.event >= 0 && (
        <Tooltip x={hover.x} y={hover.y} width={width} height={height}>
          <EventDetails trace={trace} event={hover.event} />
        </Tooltip>
      )}
    </div>
  );
}
