import { html } from "../core/html.js";

/** Strokes on a grid of 24. */
export const ICONS = {
  alert: "M12 4 3 20h18zM12 10v4M12 17v.1",
  back: "M15 5l-7 7 7 7",
  bell: "M6 16v-5a6 6 0 0 1 12 0v5l2 2H4zM10 21h4",
  check: "M5 12.5l4.5 4.5L19 7",
  chevron: "M9 6l6 6-6 6",
  clock: "M3 12a9 9 0 1 0 18 0 9 9 0 1 0-18 0M12 7v5l3 2",
  close: "M6 6l12 12M18 6 6 18",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  down: "M12 5v14M6 13l6 6 6-6",
  file: "M6 3h8l4 4v14H6zM9 11h6M12 8v6M9 17h6",
  image: "M4 5h16v14H4zM4 16l5-5 5 5 2-2 4 4M15.5 9v.1",
  lock: "M5 11h14v9H5zM8 11V8a4 4 0 0 1 8 0v3",
  more: "M4 12a1 1 0 1 0 2 0 1 1 0 1 0-2 0M11 12a1 1 0 1 0 2 0 1 1 0 1 0-2 0M18 12a1 1 0 1 0 2 0 1 1 0 1 0-2 0",
  play: "M8 5v14l11-7z",
  plus: "M12 5v14M5 12h14",
  reload: "M20 5v5h-5M19.5 10A8 8 0 1 0 19 16",
  rewind: "M9 5 4 10l5 5M4 10h11a5 5 0 0 1 0 10h-3",
  search: "M4 11a7 7 0 1 0 14 0 7 7 0 1 0-14 0M16 16l4 4",
  send: "M12 19V5M6 11l6-6 6 6",
  stop: "M6 6h12v12H6zM7.5 7.5h9v9h-9zM9 9h6v6H9zM10.5 10.5h3v3h-3zM12 12v0",
  terminal: "M5 7l5 5-5 5M13 17h6",
  tool: "M13 3 5 14h6l-1 7 9-11h-6z",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
};

/** @param {{path: string}} props */
export function Icon({ path }) {
  return html`<svg class="icon" viewBox="0 0 24 24" aria-hidden="true"><path d=${path} /></svg>`;
}
