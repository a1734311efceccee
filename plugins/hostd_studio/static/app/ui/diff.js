import { useMemo, useState } from "preact/hooks";
import { readDiff } from "../core/diff.js";
import { visible } from "../core/format.js";
import { html } from "../core/html.js";
import { t } from "../core/i18n.js";
import { Button } from "./controls.js";

/** @import { Line } from "../core/diff.js" */

const PAGE = 400;
const MAX_COMPARED_CELLS = 4_000_000;
const SIGNS = { file: "", hunk: "", add: "+", remove: "−", same: "" };

/** A unified diff. @param {{text: string}} props */
export function Diff({ text }) {
  return html`<${Lines} lines=${useMemo(() => readDiff(text), [text])} />`;
}

/** @param {{before: string, after: string}} props */
export function Comparison({ before, after }) {
  return html`<${Lines} lines=${useMemo(() => compare(before, after), [before, after])} />`;
}

/** @param {{lines: Line[]}} props */
function Lines({ lines }) {
  const [limit, setLimit] = useState(PAGE);
  const hidden = lines.length - limit;
  return html`<div class="diff" tabindex="0">
    ${lines.slice(0, limit).map(
      ({ kind, text, number, crlf }) => html`<div class=${kind}>
        <span class="number">${number}</span><span class="sign">${SIGNS[kind]}</span>
        <span class="grow">${visible(text)}</span>
        ${crlf && html`<span class="ending" title=${t("This line ends with CR LF")}>CRLF</span>`}
      </div>`,
    )}
    ${
      hidden > 0 &&
      html`<${Button} kind="quiet" onClick=${() => setLimit(limit * 4)}>
        ${t("Show {count} more lines", { count: Math.min(hidden, limit * 3) })}
      <//>`
    }
  </div>`;
}

/**
 * By the longest common subsequence. Texts too long for that show as wholly replaced.
 * @param {string} before
 * @param {string} after
 * @returns {Line[]}
 */
function compare(before, after) {
  const [a, b] = [before, after].map((text) => text.trimEnd().split(/\r?\n/));
  const affordable = a.length * b.length <= MAX_COMPARED_CELLS;
  const common = affordable ? a.map(() => new Uint16Array(b.length)) : [];
  const from = (/** @type {number} */ i, /** @type {number} */ j) => common[i]?.[j] ?? 0;
  for (let i = common.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      common[i][j] =
        a[i] === b[j] ? from(i + 1, j + 1) + 1 : Math.max(from(i + 1, j), from(i, j + 1));
    }
  }
  /** @type {Line[]} */
  const lines = [];
  for (let i = 0, j = 0; i < a.length || j < b.length; ) {
    if (a[i] === b[j]) lines.push({ kind: "same", text: a[i++], number: ++j });
    else if (i < a.length && from(i + 1, j) >= from(i, j + 1))
      lines.push({ kind: "remove", text: a[i], number: ++i });
    else lines.push({ kind: "add", text: b[j], number: ++j });
  }
  return lines;
}
