import { page as agents } from "./agents/page.js";
import { page as approvals } from "./approvals.js";
import { page as audit } from "./audit/page.js";
import { page as jobs } from "./jobs/page.js";
import { page as plugins } from "./plugins/page.js";
import { page as resources } from "./resources/page.js";
import { page as sessions } from "./sessions/page.js";
import { page as settings } from "./settings/page.js";

/** @import { FunctionComponent } from "preact" */
/** @import { Route } from "../core/router.js" */
/** @import { Methods } from "../core/protocol.js" */

/**
 * @typedef {object} Page
 * @property {string} id The first segment of its path. `View` gets the others.
 * @property {() => string} title
 * @property {string} icon A path on a grid of 24.
 * @property {(keyof Methods)[]} needs It is hidden while the Host has none of these methods.
 * @property {FunctionComponent<Route>} View
 */

/** @type {Page[]} */
export const PAGES = [sessions, approvals, jobs, agents, resources, plugins, audit, settings];
