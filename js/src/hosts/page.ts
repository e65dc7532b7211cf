// A report saved as one HTML file.

import { mount } from "../mount";
import { fromBase64 } from "../wire";

const ROWS_IN_VIEW = 26;

/** Replaces the static form of the report, which stays if anything fails. */
export async function showPage(base64: string) {
  const fallback = document.body.firstElementChild;
  await mount(document.body, fromBase64(base64), ROWS_IN_VIEW);
  fallback?.remove();
}
