import { call } from "./connection.js";
import { useQuery } from "./query.js";

/** @import { Json } from "./html.js" */

export function useConfig() {
  return useQuery("config.get", {}, { on: ["config."] });
}

/**
 * Writes those of `after` that differ from `before`, so that a hidden secret is never written
 * back. An empty value removes its key.
 * @param {string[]} table The path of a table in config.toml.
 * @param {Json} before
 * @param {Json} after
 */
export async function saveChanges(table, before, after) {
  for (const [name, given] of Object.entries(after)) {
    const value = given === "" ? null : given;
    if (JSON.stringify(value) !== JSON.stringify(before[name] ?? null)) {
      await setConfig([...table, name], value);
    }
  }
}

/** @param {string[]} path @param {unknown} value */
export function setConfig(path, value) {
  return call("config.set", { key: path.map((part) => JSON.stringify(part)).join("."), value });
}
