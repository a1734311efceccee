import { useState } from "preact/hooks";
import { html } from "../core/html.js";
import { t } from "../core/i18n.js";
import { Button } from "./controls.js";

/** @import { Children } from "../core/html.js" */
/**
 * @template Row
 * @typedef {[title: string, cell: (row: Row) => Children, align?: "right"]} Column
 */

const FIRST_ROWS = 15;
const MORE_ROWS = 100;

/**
 * It shows the first rows, and more on request. The keyboard can scroll it sideways.
 * @param {{label: string, columns: Column<any>[], rows: unknown[]}} props
 */
export function Table({ label, columns, rows }) {
  const [limit, setLimit] = useState(FIRST_ROWS);
  const cells = (/** @type {unknown} */ row) =>
    columns.map(([, cell, align]) => html`<td class=${align}>${cell(row)}</td>`);
  return html`
    <div class="table" tabindex="0" role="group" aria-label=${label}><table>
      <thead><tr>${columns.map(([title, , align]) => html`<th class=${align}>${title}</th>`)}</tr></thead>
      <tbody>${rows.slice(0, limit).map((row) => html`<tr>${cells(row)}</tr>`)}</tbody>
    </table></div>
    ${rows.length > limit && html`<${Button} onClick=${() => setLimit(limit + MORE_ROWS)}>${t("Show more")}<//>`}
  `;
}
