/** Every imported style sheet, as build.mjs joins them. */
declare const STYLES: string;

declare module "*.css";
