// The audit pages' filters. They live in the address, and their days are the browser's.

import { timeZone } from "../../core/format.js";
import { link } from "../../core/router.js";

/** @typedef {Record<string, string>} Filters `since` and `until` are days, and both are included. */

const DAY_MS = 86_400_000;
const AS_TYPED = ["text", "kind", "decision", "agent", "tool", "session_id", "host", "secret"];

/** The params of `audit.query` or `audit.summary`. @param {Filters} filters */
export function paramsOf({ by, since, until, ...others }) {
  return {
    ...Object.fromEntries(AS_TYPED.map((name) => [name, others[name] || undefined])),
    by: by ? `${by}*` : undefined, // "studio" also finds "studio via plugin:jobs"
    since: since || undefined,
    until: until ? dayAfter(until, 1) : undefined,
    time_zone: timeZone(),
  };
}

/** A link to the records with exactly these values. @param {Record<string, string | null>} values */
export function recordsLink(values) {
  const given = Object.entries(values).flatMap(([name, value]) =>
    value ? [[name, value.replace(/[[*?]/g, "[$&]")]] : [],
  );
  return link(["audit", "records"], Object.fromEntries(given));
}

/** Up to today. @param {number} count */
export function lastDays(count) {
  const now = new Date();
  const today = new Date(now.getTime() - now.getTimezoneOffset() * 60_000).toISOString();
  return Array.from({ length: count }, (_, index) =>
    dayAfter(today.slice(0, 10), index + 1 - count),
  );
}

/** What is not a day stays as it is, for the Host to refuse. @param {string} day @param {number} count */
function dayAfter(day, count) {
  return new Date(Date.parse(day) + count * DAY_MS).toJSON()?.slice(0, 10) ?? day;
}
