import { useEffect, useState } from "preact/hooks";
import { call, epoch, isKind, listen, useHas } from "./connection.js";
import { useStore } from "./store.js";

/** @import { Methods } from "./protocol.js" */

/**
 * @template [T=any]
 * @typedef {{data?: T, error?: Error, reload: () => void}} Query
 */

const PAUSE_MS = 120;

/**
 * A method's result, kept current. The last one stays while the next is on its way, and there is
 * none while the Host lacks the method.
 * @template {keyof Methods} M
 * @param {M} method
 * @param {Methods[M]["params"]} [params]
 * @param {{on?: string[], after?: unknown, everyMs?: number, exact?: boolean}} [refresh] `on` holds
 *   prefixes of the Host's events, and `after` is a value whose change outdates the result. With
 *   `exact`, a result for other params does not stay.
 * @returns {Query<Methods[M]["result"]>}
 */
export function useQuery(method, params, { on = [], after, everyMs, exact } = {}) {
  const key = JSON.stringify(params);
  const [outcome, setOutcome] = useState(
    /** @type {{data?: any, error?: Error, key?: string}} */ ({}),
  );
  const [reloads, setReloads] = useState(0);
  const available = useHas()(method);
  useEffect(() => {
    if (!available) return setOutcome({});
    let current = true;
    const ask = oneAtATime(async () => {
      if (!current) return;
      const next = await call(method, /** @type {any} */ (params)).then(
        (data) => ({ data }),
        (error) => (isKind(error, "disconnected") ? null : { error }),
      );
      if (current && next) setOutcome({ ...next, key });
    });
    ask();
    const timer = everyMs && setInterval(() => document.hidden || ask(), everyMs);
    const stop = listen("studio.changed", ({ type }) => {
      if (on.some((prefix) => type.startsWith(prefix))) ask();
    });
    return () => {
      current = false;
      clearInterval(timer);
      stop();
    };
  }, [method, key, available, reloads, after, everyMs, useStore(epoch)]);
  return {
    ...(exact && outcome.key !== key ? {} : outcome),
    reload: () => setReloads((count) => count + 1),
  };
}

/**
 * A value once it has stopped changing, such as a search that is being typed.
 * @template T
 * @param {T} value
 */
export function useSettled(value) {
  const [settled, setSettled] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(value), 2 * PAUSE_MS);
    return () => clearTimeout(timer);
  }, [JSON.stringify(value)]);
  return settled;
}

/** However many calls come during a run, one more run follows. @param {() => Promise<void>} work */
function oneAtATime(work) {
  let wanted = false;
  let running = false;
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    while (wanted) {
      wanted = false;
      await work();
      await new Promise((resume) => setTimeout(resume, PAUSE_MS));
    }
    running = false;
  };
}
