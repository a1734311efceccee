// How jobs stand: one job's state, and the counts of many.

import { useEffect, useState } from "preact/hooks";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { Badge, Status } from "../../ui/states.js";

/** @import { JobCounts, JobSummary } from "../../core/protocol.js" */
/** @typedef {JobCounts["counts"]} Counts */

/** A job may run on another Host, whose events do not reach this one. */
export const POLL = { everyMs: 2000, on: ["turn."] };

const MANY = 1000;

/** @param {{job: JobSummary}} props */
export function JobStatus({ job }) {
  if (job.cancelling && !job.finished) return html`<${Badge} tone="busy">${t("cancelling")}<//>`;
  return html`<${Status} state=${job.approvals.length ? "waiting" : job.status} />`;
}

/** The counts of all jobs, or of one batch. Many take longer, and are counted less often. @param {string} [batch] */
export function useCounts(batch) {
  const [many, setMany] = useState(false);
  const counted = useQuery("jobs.count", { batch }, { everyMs: many ? 10_000 : POLL.everyMs });
  useEffect(() => setMany(total(counted.data?.counts ?? {}) > MANY), [counted.data]);
  return counted;
}

/** @param {Counts} counts */
export function total(counts) {
  return Object.values(counts).reduce((sum, count) => sum + count, 0);
}
