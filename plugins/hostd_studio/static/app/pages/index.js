/** @import { FunctionComponent } from "preact" */
/** @import { Route } from "../core/router.js" */

/**
 * @typedef {object} Page
 * @property {string} id The first segment of its path. `View` gets the others.
 * @property {() => string} title
 * @property {string} icon A path on a grid of 24.
 * @property {string[]} needs It is hidden while the Host has none of these methods.
 * @property {FunctionComponent<Route>} View
 */

// To add a page, export `page` from a module and add its line.
const modules = await Promise.all([
  import("./sessions/page.js"),
  import("./approvals.js"),
  import("./jobs/page.js"),
  import("./agents/page.js"),
  import("./resources/page.js"),
  import("./plugins/page.js"),
  import("./audit/page.js"),
  import("./settings/page.js"),
]);

/** @type {Page[]} */
export const PAGES = modules.map((module) => module.page);
