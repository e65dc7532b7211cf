// The entry file of a JupyterLab mime renderer. It has the shape of what JupyterLab's webpack
// builder emits, which is no public API, so a browser test covers it.

import type { showSaved } from "./saved";

interface LuminoWidget {
  node: HTMLElement;
  dispose(): void;
}
type Lumino = { Widget: new () => LuminoWidget };
type SharedScope = Record<string, Record<string, { get(): Promise<() => Lumino> }>>;

const MIME_TYPE = "application/vnd.jaxmagic.report+json";
const bundleUrl = new URL("bundle.js", (document.currentScript as HTMLScriptElement).src).href;

function plugin({ Widget }: Lumino) {
  class SavedReport extends Widget {
    unmount = () => {};

    async renderModel({ data }: { data: Record<string, never> }) {
      this.unmount();
      try {
        const bundle: { showSaved: typeof showSaved } = await import(bundleUrl);
        this.node.replaceChildren();
        this.unmount = await bundle.showSaved(this.node, data[MIME_TYPE]);
      } catch {
        const text = document.createElement("pre");
        text.textContent = String(data["text/plain"] ?? "This report could not be read.");
        this.node.append(text);
      }
    }

    dispose() {
      this.unmount();
      super.dispose();
    }
  }
  return {
    id: "jaxmagic:report",
    // Before HTML, and before widgets at -10.
    rank: -20,
    dataType: "json",
    // Safe because no string of a report ever reaches the page except as text.
    rendererFactory: {
      safe: true,
      mimeTypes: [MIME_TYPE],
      createRenderer: () => new SavedReport(),
    },
  };
}

let shared: SharedScope;
const host = window as { _JUPYTERLAB?: Record<string, unknown> };
host._JUPYTERLAB ??= {};
host._JUPYTERLAB.jaxmagic = {
  init(scope: SharedScope) {
    shared = scope;
  },
  async get() {
    const lumino = await Object.values(shared["@lumino/widgets"])[0].get();
    return () => ({ __esModule: true, default: plugin(lumino()) });
  },
};
