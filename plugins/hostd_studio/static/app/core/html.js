// Templates make elements and text nodes, never markup, so whatever is put into one stays text.

import htm from "htm";
import { h } from "preact";

/** @typedef {import("preact").ComponentChildren} Children */
/** @typedef {Record<string, any>} Json */

export const html = htm.bind(h);
