// The bundle: an anywidget module, with entry points for saved notebooks and pages besides.

export { showPage } from "./hosts/page";
export { showSaved } from "./hosts/saved";
export { default } from "./hosts/widget";
