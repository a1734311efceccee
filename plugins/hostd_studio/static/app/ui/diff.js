import { useMemo, useState } from "preact/hooks";
import { visible } from "../core/format.js";
import { html } from "../core/html.js";
import { t } from "../core/i18n.js";
import { Button } from "./controls.js";

/** @typedef {{kind: "file" | "hunk" | "add" | "remove" | "same", text: string, number?: number}} Line */

const PAGE = 400;
const MAX_COMPARED_CELLS = 4_000_000;
/** What says no more than a file's name and lines do, the nearest to the name first. */
const GIT_HEADERS = [/^(new|deleted) file mode 100644$/, /^diff --git /];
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
  return html`<div class="diff">
    ${lines.slice(0, limit).map(
      ({ kind, text, number }) => html`<div class=${kind}>
        <span class="number">${number}</span><span class="sign">${SIGNS[kind]}</span>
        <span class="grow">${visible(text)}</span>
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
 * A hunk's counts tell a removed `-- comment` from the header of the next file.
 * @param {string} text
 * @returns {Line[]}
 */
export function readDiff(text) {
  /** @type {Line[]} */
  const lines = [];
  let [oldNumber, oldLeft, newNumber, newLeft] = [0, 0, 0, 0];
  let oldName = "";
  for (const line of text.replace(/\r?\n$/, "").split(/\r?\n/)) {
    const inHunk = oldLeft > 0 || newLeft > 0;
    const range = /^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@/.exec(line);
    const body = line.slice(1);
    if (range) {
      [oldNumber, oldLeft, newNumber, newLeft] = range.slice(1).map((count) => Number(count ?? 1));
      if (lines.at(-1)?.kind !== "file") lines.push({ kind: "hunk", text: line });
    } else if (!inHunk && line.startsWith("--- ")) {
      oldName = line.slice(4).replace(/^a\//, "");
    } else if (!inHunk && line.startsWith("+++ ")) {
      const name = line.slice(4).replace(/^b\//, "");
      const names = new Set([oldName, name].filter((each) => each && each !== "/dev/null"));
      for (const header of GIT_HEADERS) {
        if (lines.at(-1)?.kind === "hunk" && header.test(lines[lines.length - 1].text)) lines.pop();
      }
      lines.push({ kind: "file", text: [...names].join(" → ") });
    } else if (line[0] === "+") {
      lines.push({ kind: "add", text: body, number: newLeft-- > 0 ? newNumber++ : undefined });
    } else if (line[0] === "-") {
      lines.push({ kind: "remove", text: body, number: oldLeft-- > 0 ? oldNumber++ : undefined });
    } else if (line[0] === " " || !line) {
      lines.push({ kind: "same", text: body, number: inHunk ? newNumber++ : undefined });
      [oldNumber, oldLeft, newLeft] = [oldNumber + 1, oldLeft - 1, newLeft - 1];
    } else if (!line.startsWith("index ")) {
      lines.push({ kind: "hunk", text: line });
    }
  }
  return lines;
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
