// Where the frames of a flame graph lie.

/** What display/views/profile/flame.py sends: the root first, then the widest first. */
export interface Frame {
  name: string;
  parent: number;
  ns: number;
  place: string;
  text: string;
  colour: string | null;
  link: string | null;
}

export interface Box {
  frame: number;
  depth: number;
  /** Fractions of the whole width. */
  left: number;
  width: number;
}

const NARROWEST = 0.001;

/** `focus` and its callers take the whole width. Frames too narrow to see are left out. */
export function layOut(frames: Frame[], focus: number): Box[] {
  const path: number[] = [];
  for (let frame = focus; frame >= 0; frame = Math.min(frames[frame].parent, frame - 1)) {
    path.unshift(frame);
  }
  const boxes = path.map((frame, depth) => ({ frame, depth, left: 0, width: 1 }));
  const filling = new Map([[focus, { depth: path.length, left: 0 }]]);
  for (let frame = focus + 1; frame < frames.length; frame++) {
    const next = filling.get(frames[frame].parent);
    const width = frames[frame].ns / frames[focus].ns;
    if (!next || !(width >= NARROWEST)) continue;
    boxes.push({ frame, ...next, width });
    filling.set(frame, { depth: next.depth + 1, left: next.left });
    next.left += width;
  }
  return boxes.sort((a, b) => a.depth - b.depth || a.left - b.left);
}
