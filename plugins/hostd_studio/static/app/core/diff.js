// Reads unified diffs, with or without git's headers.

import { t } from "./i18n.js";

/**
 * @typedef {object} Line
 * @property {"file" | "hunk" | "add" | "remove" | "same"} kind A `hunk` is any remark.
 * @property {string} text
 * @property {number} [number]
 * @property {boolean} [crlf] It ends with CR LF, and other lines of its file do not.
 */

const PLAIN_MODE = "100644";

/**
 * A hunk's counts tell a removed `-- comment` from the header of the next file.
 * @param {string} text
 */
export function readDiff(text) {
  /** @type {Line[][]} */
  const files = [[]];
  let [lines] = files;
  let [oldNumber, oldLeft, newNumber, newLeft] = [0, 0, 0, 0];
  let oldName = "";
  let inGitHeader = false;
  function beginFile(/** @type {string} */ name) {
    lines = [{ kind: "file", text: name }];
    files.push(lines);
  }
  for (const whole of text.replace(/\n$/, "").split("\n")) {
    const line = whole.replace(/\r$/, "");
    const inHunk = oldLeft > 0 || newLeft > 0;
    const range = /^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@/.exec(line);
    const body = { text: line.slice(1), crlf: line !== whole };
    if (range) {
      [oldNumber, oldLeft, newNumber, newLeft] = range.slice(1).map((count) => Number(count ?? 1));
      if (lines.at(-1)?.kind !== "file") lines.push({ kind: "hunk", text: line });
      inGitHeader = false;
    } else if (line.startsWith("diff --git ")) {
      beginFile(gitName(line.slice("diff --git ".length)));
      inGitHeader = true;
    } else if (!inHunk && line.startsWith("--- ")) {
      oldName = fileName(line.slice(4), "a/");
    } else if (!inHunk && line.startsWith("+++ ")) {
      const names = new Set([oldName, fileName(line.slice(4), "b/")].filter(Boolean));
      const name = [...names].join(" → ");
      if (inGitHeader) lines[0].text = name;
      else beginFile(name);
      inGitHeader = false;
    } else if (line[0] === "+") {
      lines.push({ kind: "add", ...body, number: newLeft-- > 0 ? newNumber++ : undefined });
    } else if (line[0] === "-") {
      lines.push({ kind: "remove", ...body, number: oldLeft-- > 0 ? oldNumber++ : undefined });
    } else if (line[0] === " " || !line) {
      lines.push({ kind: "same", ...body, number: inHunk ? newNumber++ : undefined });
      [oldNumber, oldLeft, newLeft] = [oldNumber + 1, oldLeft - 1, newLeft - 1];
    } else if (remark(line)) {
      lines.push({ kind: "hunk", text: remark(line) });
    }
  }
  return files.flatMap(withoutUniformEndings);
}

/** A line that is neither a name nor content, in the user's words. Empty if it says nothing. @param {string} line */
function remark(line) {
  if (line.startsWith("\\ ")) return t("No line break at the end of the file");
  if (line.startsWith("Binary files ")) return t("A binary file. Its content is not shown.");
  const [, when, mode] = /^(old|new|new file|deleted file) mode (\d+)$/.exec(line) ?? [];
  if (!when) return line.startsWith("index ") ? "" : line;
  if (when.endsWith("file") && mode === PLAIN_MODE) return "";
  const names = {
    100644: t("not executable"),
    100755: t("executable"),
    120000: t("symbolic link"),
  };
  const values = { mode: /** @type {Record<string, string>} */ (names)[mode] ?? mode };
  return when.startsWith("new") ? t("Mode now: {mode}", values) : t("Mode before: {mode}", values);
}

/** Line endings are worth a mark only where they differ. @param {Line[]} lines Of one file. */
function withoutUniformEndings(lines) {
  const mixed = lines.some(({ crlf }) => crlf === false);
  return mixed ? lines : lines.map((line) => ({ ...line, crlf: false }));
}

/** The name in `a/NAME b/NAME`, which may have spaces. @param {string} both */
function gitName(both) {
  const [before, after] = [both.slice(0, both.length >> 1), both.slice((both.length >> 1) + 1)];
  return fileName(before, "a/") === fileName(after, "b/") ? fileName(after, "b/") : both;
}

/** Git adds a tab to a name with a space, and quotes an odd one. @param {string} label @param {string} side */
function fileName(label, side) {
  const name = label.replace(/\t$/, "").replace(/^"(.*)"$/, "$1");
  if (name === "/dev/null") return "";
  return name.startsWith(side) ? name.slice(side.length) : name;
}
