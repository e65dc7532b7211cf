// Reads what display/wire.py writes. A notebook may be forged, so sizes are checked.

import type { Document } from "./model";

const VERSION = 1;
const HEADER_BYTES = 8;
const MAX_UNPACKED_BYTES = 2 ** 30;

const ARRAYS = {
  int8: Int8Array,
  uint8: Uint8Array,
  int16: Int16Array,
  uint16: Uint16Array,
  int32: Int32Array,
  uint32: Uint32Array,
  float32: Float32Array,
  float64: Float64Array,
};

interface ArrayReference {
  $array: keyof typeof ARRAYS;
  offset: number;
  length: number;
}

export function fromBase64(text: string): Uint8Array {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < binary.length; i++) bytes[i] = binary.charCodeAt(i);
  return bytes;
}

export async function unpack(packed: Uint8Array): Promise<Document> {
  // The copy also aligns the arrays, which a message's buffer does not promise.
  const own = packed.slice();
  const buffer = own[0] === 0x1f && own[1] === 0x8b ? await gunzip(own) : own.buffer;
  const [version, length] = new Uint32Array(buffer, 0, 2);
  if (version !== VERSION) throw new Error("it was saved by another version of jaxmagic");
  const json = new TextDecoder().decode(new Uint8Array(buffer, HEADER_BYTES, length));
  return withArrays(JSON.parse(json), buffer, HEADER_BYTES + length) as Document;
}

function gunzip(bytes: Uint8Array<ArrayBuffer>): Promise<ArrayBuffer> {
  let total = 0;
  const limit = new TransformStream<Uint8Array, Uint8Array>({
    transform(chunk, output) {
      total += chunk.length;
      if (total > MAX_UNPACKED_BYTES) throw new Error("it is too large");
      output.enqueue(chunk);
    },
  });
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream.pipeThrough(limit)).arrayBuffer();
}

function withArrays(node: object, buffer: ArrayBuffer, base: number): unknown {
  if ("$array" in node) {
    const { $array, offset, length } = node as ArrayReference;
    return new ARRAYS[$array](buffer, base + offset, length);
  }
  const fields = node as Record<string | number, unknown>;
  for (const key of Array.isArray(node) ? node.keys() : Object.keys(node)) {
    const child = fields[key];
    if (child && typeof child === "object") fields[key] = withArrays(child, buffer, base);
  }
  return node;
}
