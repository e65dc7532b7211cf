import { expect, test } from "vitest";
import { Dataflow, neighbourhood, type Op } from "../src/explorer/dataflow";
import {
  initialFolds,
  readListing,
  unfolded,
  visibleLines,
  withoutMetadata,
} from "../src/explorer/listing";

const JAXPR = `let relu = { lambda ; a:f32[4]. let b:f32[4] = max a 0.0:f32[] in (b,) } in
{ lambda k:key<fry>[]; c:f32[4] d:f32[4]
    e:f32[4]. let
    f:f32[4] = jit[name=c jaxpr=relu] c
    g:f32[4] h:f32[2,4]
      i:f32[] = scan[
      jaxpr={ lambda ; j:f32[4]. let
          l:f32[4] = min j inf:f32[]
        in (l,) }
      length=2
    ] f d
    debug_print[fmt={e}] g
    m:f32[4] = add g e
  in (m, i) }`;

const STABLEHLO = `module @jit_f attributes {mhlo.num_partitions = 1 : i32} {
  func.func public @main(%arg0: tensor<4xf32>) -> (tensor<4xf32> {jax.result_info = "result"}) {
    %0:2 = call @pair(%arg0) : (tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>)
    %1 = stablehlo.add %0#0, %0#1 : tensor<4xf32>
    return %1 : tensor<4xf32>
  }
  func.func private @pair(%arg0: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
    %0 = stablehlo.sine %arg0 : tensor<4xf32>
    return %0, %arg0 : tensor<4xf32>, tensor<4xf32>
  }
}`;

const HLO = `HloModule jit_f, is_scheduled=true

FileNames
1 "a.py"

%fused (p: f32[4]) -> f32[4] {
  %p = f32[4]{0} parameter(0)
  ROOT %sin = f32[4]{0} sine(%p), metadata={op_name="%x}, \\"{" stack_frame_id=1}
}

ENTRY %main (x: f32[4]) -> f32[4] {
  %x = f32[4]{0} parameter(0)
  %fusion = f32[4]{0} fusion(%x), kind=kLoop, calls=%fused, backend_config={"a":{"b":[]}}, z=1
  ROOT %add = f32[4]{0} add(%fusion, %x)
}`;

const described = (op?: Op) =>
  `${op?.outputs.map((v) => v.name)} = ${op?.label} ${op?.inputs.map((v) => v.name)}`;

test("an equation keeps its results and operands across wrapped lines and nested jaxprs", () => {
  const flow = new Dataflow(readListing(JAXPR, "jaxpr"));
  expect(described(flow.ops[3])).toBe("f = jit c");
  expect(described(flow.ops[4])).toBe("g,h,i = scan f,d");
  expect(flow.ops[10]).toBe(flow.ops[4]);
  expect(described(flow.ops[7])).toBe("l = min j");
  expect(described(flow.ops[11])).toBe(" = debug_print g");
  expect(described(flow.ops[12])).toBe("m = add g,e");
  expect(flow.main("e")).toMatchObject({ line: 2, type: "f32[4]", useLines: [12] });
  expect(flow.main("k")?.type).toBe("key<fry>[]");
  expect(flow.at(3, "relu")?.line).toBe(0);
});

test("a StableHLO name belongs to its own function", () => {
  const flow = new Dataflow(readListing(STABLEHLO, "stablehlo"));
  expect(flow.main("%arg0")).toMatchObject({ line: 1, useLines: [2] });
  expect(flow.at(7, "%arg0")).toMatchObject({ line: 6, useLines: [7, 8] });
  expect(flow.at(2, "@pair")?.line).toBe(6);
  expect(described(flow.ops[3])).toBe("%1 = add %0");
});

test("a fused computation unfolds under its fusion", () => {
  const listing = readListing(HLO, "hlo");
  const folds = initialFolds(listing);
  expect(visibleLines(listing, folds, false)).toEqual([0, 10, 11, 12, 13, 14]);
  const opened = unfolded(listing, folds, 7);
  expect(visibleLines(listing, opened, false)).toEqual([0, 10, 11, 12, 5, 6, 7, 8, 13, 14]);
  expect(visibleLines(listing, new Set([10]), true)).toEqual([0, 1, 2, 3, 4, 10]);
});

test("metadata goes whatever its strings hold", () => {
  const lines = HLO.split("\n");
  expect(withoutMetadata(lines[7], "hlo")).toBe("  ROOT %sin = f32[4]{0} sine(%p)");
  expect(withoutMetadata(lines[12], "hlo")).toMatch(/calls=%fused, z=1$/);
  expect(withoutMetadata(STABLEHLO.split("\n")[1], "stablehlo")).toMatch(
    /-> \(tensor<4xf32>\) \{$/,
  );
});

test("the graph is bounded, and counts what it leaves out", () => {
  const users = Array.from({ length: 9 }, (_, n) => `  %u${n} = f32[] negate(%x)`);
  const text = ["ENTRY %main () -> f32[] {", "  %x = f32[] parameter(0)", ...users, "}"];
  const flow = new Dataflow(readListing(text.join("\n"), "hlo"));
  const layers = neighbourhood(flow.ops[1] as Op, 2, 5);
  expect(layers.map(({ ops, more }) => `${ops.length}+${more}`)).toEqual(["1+0", "5+4"]);
});
