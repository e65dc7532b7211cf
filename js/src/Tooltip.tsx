// Details beside the pointer, for drawings that have no element to give a title to.

import type { ComponentChildren } from "preact";

interface Props {
  /** The pointer, and the size of the positioned element around it. */
  x: number;
  y: number;
  width: number;
  height: number;
  children: ComponentChildren;
}

const GAP = 12;

export function Tooltip({ x, y, width, height, children }: Props) {
  const style = {
    ...(x < width / 2 ? { left: `${x + GAP}px` } : { right: `${width - x + GAP}px` }),
    ...(y < height / 2 ? { top: `${y + GAP}px` } : { bottom: `${height - y + GAP}px` }),
  };
  return (
    <div class="tooltip" role="tooltip" style={style}>
      {children}
    </div>
  );
}
