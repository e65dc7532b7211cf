// A report is two outputs, static and then live, and each hides the other when it should.

/** The class that both outputs carry. It goes into a style sheet, so it is checked. */
export function twinClass(id: unknown): string {
  if (typeof id !== "string" || !/^[0-9a-f]{8,32}$/.test(id)) throw new Error("its id is invalid");
  return `jm-${id}`;
}

/** The selector of JupyterLab's box around the static output. notebook.py has the same. */
export function staticOutput(twin: string): string {
  return `.jp-OutputArea-child:has(>.${twin},>*>.${twin})`;
}

export function hide(selectors: string): HTMLStyleElement {
  const style = document.createElement("style");
  style.textContent = `${selectors}{display:none!important}`;
  return style;
}
