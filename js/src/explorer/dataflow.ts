// Which op defines each value, and which ops use it. A name means its latest definition.

import { type Listing, withoutMetadata } from "./listing";

export interface Op {
  line: number;
  label: string;
  inputs: Value[];
  outputs: Value[];
}

export interface Value {
  name: string;
  type: string;
  /** The line of its definition, which can be below its op's first. */
  line: number;
  op: Op;
  users: Op[];
  useLines: number[];
  /** A function or a computation, which is no part of the flow of data. */
  callable?: boolean;
}

export class Dataflow {
  /** For each line, the values that it names, and the op that it is a part of. */
  mentions: (Value[] | undefined)[] = [];
  ops: (Op | undefined)[] = [];
  private first = new Map<string, Value>();
  private latest = new Map<string, Value>();

  constructor(private listing: Listing) {
    if (listing.stage === "jaxpr") readJaxpr(listing.lines, this);
    else if (listing.stage === "hlo") readHlo(listing.lines, this);
    else readMlir(listing, this);
  }

  /** The value of this name in the main function, which StableHLO prints first and others last. */
  main(name: string): Value | undefined {
    return (this.listing.stage === "stablehlo" ? this.first : this.latest).get(name);
  }

  at(line: number, name: string): Value | undefined {
    return this.mentions[line]?.find((value) => value.name === name);
  }

  op(line: number, label: string): Op {
    return { line, label, inputs: [], outputs: [] };
  }

  define(name: string, type: string, line: number, op: Op): Value {
    const value = { name, type, line, op, users: [], useLines: [] };
    op.outputs.push(value);
    if (!this.first.has(name)) this.first.set(name, value);
    this.latest.set(name, value);
    this.mention(value, line);
    return value;
  }

  use(name: string, line: number, op: Op): void {
    const value = this.latest.get(name);
    if (!value) return;
    this.mention(value, line);
    if (value.useLines.at(-1) !== line) value.useLines.push(line);
    if (value.callable || value.users.at(-1) === op) return;
    value.users.push(op);
    op.inputs.push(value);
  }

  private mention(value: Value, line: number): void {
    this.mentions[line] ??= [];
    this.mentions[line].push(value);
  }
}

const HLO_OP = /^\s+(?:ROOT )?(%[\w.-]+) = (.+?) ([a-z][\w-]*)\(/;
const HLO_COMPUTATION = /^(?:ENTRY )?(%[\w.-]+) /;
const HLO_NAME = /%[\w.-]+/g;

function readHlo(lines: string[], flow: Dataflow): void {
  lines.forEach((text, line) => {
    const found = HLO_OP.exec(text);
    if (!found) {
      const name = HLO_COMPUTATION.exec(text)?.[1];
      if (name) flow.define(name, "", line, flow.op(line, name)).callable = true;
      return;
    }
    const op = flow.op(line, found[3]);
    flow.ops[line] = op;
    const rest = withoutMetadata(text.slice(found[0].length), "hlo");
    for (const name of rest.match(HLO_NAME) ?? []) flow.use(name, line, op);
    flow.define(found[1], found[2].replace(/\{[^}]*\}|\/\*.*?\*\//g, ""), line, op);
  });
}

const MLIR_OP = /^\s*(?:(%[\w.-]+(?::\d+)?(?:, %[\w.-]+)*) = )?"?([a-z][\w.]*)/;
const MLIR_NAME = /([%@][\w.-]+)(?:: (?:tensor<([^>]*)>)?|( = ))?/g;
const MLIR_FUNCTION = /^\s*func\.func \w+ (@[\w.-]+)/;

function readMlir({ lines, parents }: Listing, flow: Dataflow): void {
  // A function can be called above its definition.
  lines.forEach((text, line) => {
    const name = MLIR_FUNCTION.exec(text)?.[1];
    if (name) flow.define(name, "", line, flow.op(line, name)).callable = true;
  });
  lines.forEach((text, line) => {
    const [head = "", results = "", kind = ""] = MLIR_OP.exec(text) ?? [];
    const op = flow.op(line, kind.replace(/^stablehlo\./, ""));
    const isHeader = kind === "func.func" || parents[line] < 0;
    if (!isHeader && (results || kind.endsWith("return") || kind.includes(".")))
      flow.ops[line] = op;
    for (const found of text.slice(head.length).matchAll(MLIR_NAME)) {
      const [whole, name, type, bound] = found;
      if (name[0] === "%" && (bound || whole[name.length] === ":")) {
        flow.define(name, type ?? "", line, flow.op(line, "argument"));
      } else if (!isHeader) flow.use(name, line, op);
    }
    const type = /tensor<([^>]*)>\)?$/.exec(text.slice(-200))?.[1] ?? "";
    const names = results.includes(":") ? [] : results.split(", ").filter(Boolean);
    if (results.includes(":")) flow.define(results.split(":")[0], "", line, op);
    for (const name of names) flow.define(name, names.length === 1 ? type : "", line, op);
  });
}

const JAXPR_TOKEN =
  /\{ lambda|\. let\b|\bin \(|([^\s(),;[\]{}:=]+):(\w+(?:<\w+>|\{\S*?\})?(?:\[\S*?\])?(?:\{\S*?\})?)|[\w.+-]+|[[\]{}=]/g;
const LITERAL = /^(?:[^a-z_]|inf$|nan$)/;

/** One jaxpr that is being read. */
interface Scope {
  part: "inputs" | "results" | "primitive" | "operands" | "outputs";
  op: Op | null;
  /** Open brackets of an equation's parameters. */
  depth: number;
}

/** An equation is `results = primitive[parameters] operands`, and wraps wherever it must. */
function readJaxpr(lines: string[], flow: Dataflow): void {
  const scopes: Scope[] = [];
  const shared = (name: string, line: number, op: Op) => {
    if (flow.main(name)?.callable) flow.use(name, line, op);
  };
  lines.forEach((text, line) => {
    const name = /^let (\w+) = /.exec(text)?.[1];
    if (name) flow.define(name, "", line, flow.op(line, name)).callable = true;
    for (const found of text.matchAll(JAXPR_TOKEN)) {
      const [token, binder, type] = found;
      const scope = scopes.at(-1);
      if (token === "{ lambda") scopes.push({ part: "inputs", op: null, depth: 0 });
      else if (!scope) continue;
      else if (scope.depth > 0 || token === "[" || token === "{") {
        scope.depth += Number("[{".includes(token)) - Number("]}".includes(token));
        if (scope.op && text.endsWith("jaxpr=", found.index)) shared(token, line, scope.op);
      } else if (token === "}") scopes.pop();
      else if (token === ". let") scope.part = "operands";
      else if (token === "in (")
        Object.assign(scope, { part: "outputs", op: flow.op(line, "return") });
      else if (binder) {
        if (LITERAL.test(binder)) continue;
        if (scope.part === "inputs") flow.define(binder, type, line, flow.op(line, "input"));
        else {
          if (scope.part !== "results" || !scope.op) scope.op = flow.op(line, "");
          scope.part = "results";
          flow.define(binder, type, line, scope.op);
        }
      } else if (token === "=") {
        if (scope.part !== "results") scope.op = flow.op(line, "");
        scope.part = "primitive";
      } else if (scope.part === "primitive" && scope.op) {
        scope.op.label = token;
        scope.part = "operands";
      } else if (scope.part === "operands" && text[found.index + token.length] === "[") {
        // An equation with no results starts with its primitive.
        scope.op = flow.op(line, token);
      } else if (scope.op) flow.use(token, line, scope.op);
      flow.ops[line] ??= scope?.op ?? undefined;
    }
  });
}

export interface Layer {
  ops: Op[];
  /** How many more ops belong in the layer. */
  more: number;
}

/** The ops up to `depth` steps before and after `centre`, the earliest layer first. */
export function neighbourhood(centre: Op, depth: number, width: number): Layer[] {
  const seen = new Set([centre]);
  const outwards = (next: (op: Op) => Op[]) => {
    const layers: Layer[] = [];
    for (let from = [centre]; layers.length < depth; ) {
      const found = [...new Set(from.flatMap(next))].filter((op) => !seen.has(op));
      if (found.length === 0) break;
      from = found.slice(0, width);
      for (const op of from) seen.add(op);
      layers.push({ ops: from, more: found.length - from.length });
    }
    return layers;
  };
  const before = outwards((op) => op.inputs.map((value) => value.op));
  const after = outwards((op) => op.outputs.flatMap((value) => value.users));
  return [...before.reverse(), { ops: [centre], more: 0 }, ...after];
}
