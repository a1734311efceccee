import { userHome } from "./connection.js";
import { t } from "./i18n.js";
import { locale } from "./preferences.js";

// biome-ignore lint/suspicious/noControlCharactersInRegex: they are what it looks for
const TERMINAL_CODE = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*\x07?|[ -/]*[0-~])/g;

/** @param {number} count */
export function compact(count) {
  return count.toLocaleString(locale(), { notation: "compact", maximumFractionDigits: 1 });
}

/** US dollars. A small amount gets more digits, so that it is not zero. @param {number} amount */
export function dollars(amount) {
  const digits = amount > 0 && amount < 0.1 ? 4 : 2;
  return `$${amount.toLocaleString(locale(), { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

/** A turn's tokens, cache hits and cost. @param {import("./protocol.js").Usage} [usage] */
export function spending({ input_tokens = 0, output_tokens = 0, cached_tokens, cost } = {}) {
  const tokens = { input: compact(input_tokens), output: compact(output_tokens) };
  return [
    t("{input} tokens in, {output} out", tokens),
    cached_tokens && t("{count} cached", { count: compact(cached_tokens) }),
    cost && dollars(cost),
  ]
    .filter(Boolean)
    .join(" · ");
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  const seconds = Math.round(ms / 1000);
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor((seconds % 3600) / 60)} min`;
}

/** @param {string} time */
export function ago(time) {
  const minutes = Math.floor((Date.now() - Date.parse(time)) / 60_000);
  if (!(minutes >= 1)) return t("just now");
  const relative = new Intl.RelativeTimeFormat(locale(), { style: "narrow" });
  if (minutes < 60) return relative.format(-minutes, "minute");
  if (minutes < 1440) return relative.format(-Math.floor(minutes / 60), "hour");
  if (minutes < 10_080) return relative.format(-Math.floor(minutes / 1440), "day");
  return new Date(time).toLocaleDateString(locale(), { dateStyle: "medium" });
}

/** In the browser's time zone, which it names. @param {string | number} time */
export function moment(time) {
  return new Date(time).toLocaleString(locale(), { timeZoneName: "short" });
}

/** The name of the browser's time zone. */
export function timeZone() {
  return Intl.DateTimeFormat().resolvedOptions().timeZone;
}

/** @param {string} path */
export function basename(path) {
  return path.split("/").findLast(Boolean) ?? path;
}

/** With `~` for the user's home, wherever a path begins with it. @param {string} text */
export function tilde(text) {
  const home = `${userHome.value}/`;
  return text.replace(/(?<=^|\s)\/\S*/g, (path) =>
    path.startsWith(home) ? `~/${path.slice(home.length)}` : path,
  );
}

/** A path as the user typed it, for the Host. @param {string} path */
export function absolute(path) {
  return path.trim().replace(/^~(?=\/|$)/, () => userHome.value);
}

/** A command as one would type it. @param {string | string[]} command */
export function commandLine(command) {
  if (!Array.isArray(command)) return String(command);
  const quoted = (/** @type {string} */ word) =>
    /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
  return command.map((word) => quoted(String(word))).join(" ");
}

/** Spells out the characters that could hide or reorder part of a command. @param {string} text */
export function visible(text) {
  return text.replace(
    /(?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu,
    (hidden) => `\\u{${hidden.codePointAt(0)?.toString(16)}}`,
  );
}

/** A program's output with no terminal codes, and a redrawn line as it was last. @param {string} text */
export function withoutEscapes(text) {
  return text
    .replace(TERMINAL_CODE, "")
    .split("\n")
    .map((line) => line.split("\r").findLast(Boolean) ?? "")
    .join("\n");
}
