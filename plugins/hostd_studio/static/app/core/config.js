import { call } from "./connection.js";
import { patchBetween } from "./merge.js";
import { useQuery } from "./query.js";

/** @import { Json } from "./html.js" */

export function useConfig() {
  return useQuery("config.get", {}, { on: ["config."] });
}

/**
 * An editor's `read` and `write` for a table of config.toml. Only changed keys are written.
 * @param {(config: Json) => Json | undefined} pick Finds the table.
 * @param {(patch: Json) => Promise<unknown>} apply
 */
export function asTable(pick, apply) {
  return {
    read: async () => ({ value: pick((await call("config.get")).config) }),
    write: (/** @type {Json} */ value, /** @type {{value?: Json}} */ current) =>
      apply(patchBetween(current.value ?? {}, value)),
  };
}
