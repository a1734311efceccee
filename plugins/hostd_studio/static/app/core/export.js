// Files that the page makes for the user to keep.

import { visible } from "./format.js";

const FORMULA = /^\s*[=+\-@＝＋－＠]/;
const NUMBER_DATE_OR_FLAG = /^(\d+(\.\d*)?(e[+-]?\d+)?%?|\d{1,2}([-/:]\d+)+|true|false)$/i;
const BYTE_ORDER_MARK = "\ufeff"; // without it, Excel does not read UTF-8

/** @param {string} name @param {string} type @param {BlobPart[]} parts */
export function saveFile(name, type, parts) {
  const href = URL.createObjectURL(new Blob(parts, { type }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {string} name @param {string[]} columns @param {Record<string, unknown>[]} rows */
export function saveCsv(name, columns, rows) {
  const line = (/** @type {unknown[]} */ values) => `${values.map(cell).join(",")}\r\n`;
  const lines = rows.map((row) => line(columns.map((column) => row[column])));
  saveFile(name, "text/csv", [BYTE_ORDER_MARK, line(columns), ...lines]);
}

/** An apostrophe keeps a spreadsheet from running or converting a text. @param {unknown} value */
function cell(value) {
  if (value == null || typeof value === "number") return String(value ?? "");
  const text = visible(Array.isArray(value) ? value.join(", ") : String(value));
  const guard = FORMULA.test(text) || NUMBER_DATE_OR_FLAG.test(text) ? "'" : "";
  return `"${guard}${text.replaceAll('"', '""')}"`;
}
