// Builds the files that the Python package ships. The folder is also the JupyterLab extension.

import { writeFile } from "node:fs/promises";
import { build } from "esbuild";

const folder = "../jaxmagic/_src/display/static";
const shared = { bundle: true, minify: true, target: "es2022", logLevel: "warning" };

const { outputFiles } = await build({
  ...shared,
  entryPoints: ["src/index.ts"],
  format: "esm",
  outfile: "bundle.js",
  write: false,
});
const output = (extension) => outputFiles.find((file) => file.path.endsWith(extension)).text;
// The styles go into each report's shadow root, so the script has to carry them.
const styles = `const STYLES=${JSON.stringify(output(".css"))};`;
const notice = "/*! Includes Preact, under the MIT licence: see LICENSE.preact in the package. */";
await writeFile(`${folder}/bundle.js`, `${notice}\n${styles}\n${output(".js")}`);

await build({
  ...shared,
  entryPoints: ["src/hosts/jupyterlab.ts"],
  format: "iife",
  outfile: `${folder}/remoteEntry.js`,
});
