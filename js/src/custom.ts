// The components behind `Custom` blocks, by the name that Python gives.

import type { ComponentType } from "preact";

interface CustomBlock {
  Component: ComponentType<{ payload: never }>;
  /** Whether it reads `FilterContext`, so that its tab needs the filter box. */
  filters?: boolean;
}

export const CUSTOM_BLOCKS = new Map<string, CustomBlock>([]);
