import { svg } from "./dom.js";

const PATHS = {
  chat: "M4 6a2 2 0 0 1 2-2h12a2 2 0 0 1 2 2v8a2 2 0 0 1-2 2h-7l-4 4v-4H6a2 2 0 0 1-2-2z",
  sessions: "M12 3l9 5-9 5-9-5zM3 12.5l9 5 9-5M3 17l9 5 9-5",
  usage: "M5 20v-7M12 20V4M19 20V9",
  memory: "M7 3h10a1 1 0 0 1 1 1v17l-6-4-6 4V4a1 1 0 0 1 1-1z",
  pairing: "M10 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8zM3 21a7 6 0 0 1 14 0M19 8v6M16 11h6",
  schedules: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM12 7v5l3 2",
  "set-aside": "M3 4h18v5H3zM5 9v11h14V9M10 13h4",
  theme: "M12 3a9 9 0 1 0 9 9 7 7 0 0 1-9-9z",
  leave: "M10 4H5v16h5M15 8l4 4-4 4M19 12H9",
};

export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
