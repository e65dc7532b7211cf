import { expect, test } from "vitest";
import { type Box, squarify } from "../src/treemap/squarify";
import { childrenOf, layOut, lineage, shortName, TOP } from "../src/treemap/tiles";

const WHOLE = { x: 10, y: 20, width: 600, height: 400 };

function overlap(a: Box, b: Box): number {
  const across = Math.min(a.x + a.width, b.x + b.width) - Math.max(a.x, b.x);
  const down = Math.min(a.y + a.height, b.y + b.height) - Math.max(a.y, b.y);
  return Math.max(0, across) * Math.max(0, down);
}

test("boxes have their share of the area, inside the whole and apart from each other", () => {
  let seed = 1;
  const random = () => {
    seed = (seed * 48271) % 2147483647;
    return seed / 2147483647;
  };
  for (let round = 1; round <= 40; round++) {
    const sizes = Array.from({ length: round }, () => 2 ** (random() * round)).sort(
      (a, b) => b - a,
    );
    const total = sizes.reduce((a, b) => a + b);
    const boxes = squarify(sizes, WHOLE);
    const inside = boxes.map((box, i) => overlap(box, WHOLE) / 240_000 - sizes[i] / total);
    const shared = boxes.flatMap((box, i) => boxes.slice(0, i).map((other) => overlap(box, other)));
    expect(Math.max(...inside.map(Math.abs), ...shared)).toBeLessThan(1e-6);
  }
});

test("equal sizes come out nearly square", () => {
  for (const { width, height } of squarify(new Array(24).fill(1), WHOLE)) {
    expect(Math.max(width / height, height / width)).toBeLessThan(1.5);
  }
});

test("contents lie inside their container, and a parent that comes later is ignored", () => {
  const payload = {
    parents: [TOP, TOP, 0, 0, 4],
    names: ["p", "x", "p['a']", "p['b']", "loop"],
    bytes: [30, 10, 10, 20, 5],
    details: [],
  };
  const tiles = layOut(payload.bytes, childrenOf(payload), TOP, WHOLE);
  expect(tiles.map((tile) => tile.node)).toEqual([0, 3, 2, 1]);
  expect(overlap(tiles[1], tiles[0])).toBeCloseTo(tiles[1].width * tiles[1].height);
  expect([lineage(payload, 3), lineage(payload, 4)]).toEqual([[0, 3], [4]]);
  expect(shortName(payload, 3)).toBe("['b']");
});
