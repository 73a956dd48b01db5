import { svg } from "../lib/dom.js";

const paths = {
  overview: "M4 4h7v9H4zM13 4h7v5h-7zM13 11h7v9h-7zM4 15h7v5H4z",
  runs: "M3 12h4l3-7 4 14 3-7h4",
  sources: "M5 6c0-4 14-4 14 0s-14 4-14 0v12c0 4 14 4 14 0V6M5 12c0 4 14 4 14 0",
  plugins: "M9 3v5M15 3v5M6 8h12v4a6 6 0 0 1-12 0zM12 18v3",
  alerts: "M4 17h16l-2-3v-4a6 6 0 0 0-12 0v4zM10 20h4",
  usage: "M5 20v-7M12 20V4M19 20V9",
  tenants: "M4 20V4h10v16M14 10h6v10M2 20h20M8 8h2M8 12h2M8 16h2",
  workers: "M4 4h16v6H4zM4 14h16v6H4zM8 7h.01M8 17h.01",
  users: "M8 8a4 4 0 1 0 8 0a4 4 0 1 0-8 0M4 21c0-8 16-8 16 0",
  tokens: "M3 16a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0M11 13l9-9M16 8l3 3",
  audit: "M6 3h9l4 4v14H6zM9 12h7M9 16h7",
  menu: "M4 7h16M4 12h16M4 17h16",
};

/** @typedef {keyof typeof paths} Icon */

/** @param {Icon} name */
export const icon = (name) => svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: paths[name] }));
