// The copy of a report that a notebook file holds. It is drawn even if the notebook is untrusted.

import { mount } from "../mount";
import { fromBase64 } from "../wire";
import { hide, staticOutput, twinClass } from "./twins";

interface Saved {
  id: unknown;
  /** Whether the next output is the widget. */
  twinned: unknown;
  packed: string;
}

export async function showSaved(node: HTMLElement, saved: Saved) {
  const twin = twinClass(saved.id);
  node.classList.add(twin);
  if (saved.twinned === true) node.append(hide(`${staticOutput(twin)}+:not(:has(.jm-live))`));
  return mount(node, fromBase64(saved.packed));
}
