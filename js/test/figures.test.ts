import { expect, test } from "vitest";
import cases from "../../tests/display/figures.json";
import { figure } from "../src/figures";
import type { Unit, Value } from "../src/model";
import { instant } from "../src/timeline/draw";

test.each(cases as [Value, Unit, string][])("%s %s reads as in Python", (value, unit, text) => {
  expect(figure(value, unit)).toBe(text);
});

test("an instant has the digits that tell its neighbours apart", () => {
  expect(instant(2_000_000_000, 1_000_000_000)).toBe("2 s");
  expect(instant(2_000_000_500, 100)).toBe("2.0000005 s");
  expect(instant(0, 500_000, 3_000_000)).toBe("0.0 ms");
});
