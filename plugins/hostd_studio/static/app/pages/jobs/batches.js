// Batches, and what can be done to all jobs of one. Each action first shows what it will do.

import { useState } from "preact/hooks";
import { call, isKind } from "../../core/connection.js";
import { tilde } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { go, link } from "../../core/router.js";
import { Button, Select } from "../../ui/controls.js";
import { confirmFirst, Dialog, openDialog } from "../../ui/dialog.js";
import { Field } from "../../ui/forms.js";
import { ICONS } from "../../ui/icons.js";
import { Sheet } from "../../ui/layout.js";
import { Badge, Empty, Loaded, Notice, stateName, stateTone } from "../../ui/states.js";
import { toast } from "../../ui/toasts.js";
import { JobList, requestOf } from "./queue.js";
import { total, useCounts } from "./status.js";

/** @import { BatchCounts, BatchRetried, JobCounts } from "../../core/protocol.js" */
/** @import { Counts } from "./status.js" */
/** @typedef {"failed" | "cancelled" | "unknown"} Ending */

/** @type {Ending[]} */
const RETRIABLE = ["failed", "cancelled", "unknown"];
const MOST_ANSWERED = 100;
const MOST_NAMED = 100;

export function Batches() {
  /** @param {BatchCounts} each */
  const row = ({ batch, scheduled, counts }) =>
    html`<a class="row wrap" key=${batch} href=${link(["jobs", "batches", batch])}>
      <span class="grow heading">
        <strong class="clip">${batch}</strong>
        <small>${[scheduled && t("Schedule"), t("Jobs: {count}", { count: total(counts) })].filter(Boolean).join(" · ")}</small>
      </span>
      ${Object.entries(counts).map(
        ([state, count]) =>
          count > 0 && html`<${Badge} tone=${stateTone(state)}>${count} ${stateName(state)}<//>`,
      )}
    </a>`;
  const view = (/** @type {JobCounts} */ { batches }) =>
    batches.length
      ? html`<div class="list">${batches.map(row)}</div>`
      : html`<${Empty} icon=${ICONS.file} title=${t("No batches yet")}>
          ${t("A batch is several jobs that were submitted together, as with Submit a file.")}
        <//>`;
  return html`<${Loaded} query=${useCounts()}>${view}<//>`;
}

/** A batch, or the jobs of a schedule. @param {{batch: string, status?: string}} props */
export function Batch({ batch, status }) {
  const counted = useCounts(batch);
  const counts = counted.data?.counts ?? {};
  const { waiting = 0, running = 0, queued = 0 } = counts;
  const cancel = () =>
    confirmFirst({
      title: t("Cancel the unfinished jobs?"),
      text: t("Running: {running}. Queued: {queued}. What they have already changed stays.", {
        running: running + waiting,
        queued,
      }),
      verb: t("Cancel the jobs"),
      onSubmit: () => call("jobs.cancel_batch", { batch }).then(counted.reload),
    });
  const answer = (/** @type {"allow" | "deny"} */ decision) => () =>
    answerWaiting(batch, decision, counted.reload);
  const retry = () => openDialog(html`<${RetryDialog} batch=${batch} counts=${counts} />`);
  const scheduled = counted.data?.batches[0]?.scheduled;
  return html`<${Sheet} title=${scheduled ? t("Jobs of a schedule") : t("Batch")} about=${batch}
    back=${link(["jobs", scheduled ? "schedules" : "batches"])}>
    <div class="row wrap">
      <${Button} icon=${ICONS.check} disabled=${!waiting} onClick=${answer("allow")}>${t("Allow waiting")}<//>
      <${Button} icon=${ICONS.close} disabled=${!waiting} onClick=${answer("deny")}>${t("Deny waiting")}<//>
      <${Button} icon=${ICONS.stop} disabled=${!(waiting + running + queued)} onClick=${cancel}>${t("Cancel unfinished")}<//>
      <${Button} icon=${ICONS.reload} disabled=${!RETRIABLE.some((each) => counts[each])} onClick=${retry}>${t("Run again")}<//>
    </div>
    <${JobList} batch=${batch} status=${status} counted=${counted.data} />
  <//>`;
}

/**
 * It answers only the requests that it has shown.
 * @param {string} batch
 * @param {"allow" | "deny"} decision
 * @param {() => void} onDone
 */
async function answerWaiting(batch, decision, onDone) {
  const { jobs } = await call("jobs.list", { batch, status: "waiting", limit: MOST_ANSWERED });
  const asked = jobs
    .toReversed()
    .flatMap(({ job_id, approvals }) => approvals.map((approval) => ({ job_id, approval })));
  if (!asked.length) return toast(t("Nothing waits for you"));
  async function respond() {
    let count = 0;
    for (const { job_id, approval } of asked) {
      try {
        await call("jobs.respond", { job_id, approval_id: approval.approval_id, decision });
        count++;
      } catch (error) {
        if (!isKind(error, "not_found")) throw error; // else it was answered meanwhile
      }
    }
    toast(t("Requests answered: {count} of {total}", { count, total: asked.length }));
    onDone();
  }
  const [title, verb] =
    decision === "allow"
      ? [t("Allow these requests?"), t("Allow once")]
      : [t("Deny these requests?"), t("Deny")];
  openDialog(html`<${Dialog} title=${title} verb=${verb} danger=${decision === "deny"} onSubmit=${respond}>
    <div class="stack preview" tabindex="0">
      ${asked.map(
        ({ job_id, approval }) => html`<div>
          <div class="row wrap">
            <small class="grow clip">${job_id} · ${tilde(approval.cwd ?? "")}</small>
            ${approval.outside && html`<${Badge} tone="bad">${t("No sandbox")}<//>`}
          </div>
          <pre class="boxed">${requestOf(approval)}</pre>
          ${approval.note && html`<${Notice}>${approval.note}<//>`}
        </div>`,
      )}
    </div>
  <//>`);
}

/** @param {{batch: string, counts: Counts}} props */
function RetryDialog({ batch, counts }) {
  const offered = RETRIABLE.filter((each) => counts[each]);
  const [status, setStatus] = useState(offered[0]);
  const preview = useQuery("jobs.retry_batch", { batch, status, dry_run: true }, { exact: true });
  async function retry() {
    if (!preview.data) throw new Error(t("Wait for the preview."));
    const queued = await call("jobs.retry_batch", { batch, status, only: preview.data.retried });
    if (!queued.batch)
      throw new Error(t("Nothing was queued. Each of these has already run again."));
    go(["jobs", "batches", queued.batch]);
  }
  const view = (/** @type {BatchRetried} */ { retried }) => html`
    <p>${t("Jobs to run again, as a new batch: {count}. Those that have already run again are left out.", { count: retried.length })}</p>
    ${retried.length > 0 && html`<pre class="boxed preview" tabindex="0">${retried.slice(0, MOST_NAMED).join("\n")}${retried.length > MOST_NAMED && "\n…"}</pre>`}
  `;
  return html`<${Dialog} title=${t("Run jobs again?")} verb=${t("Run again")} onSubmit=${retry}>
    <${Field} label=${t("Status")}>
      <${Select} options=${offered.map((each) => [each, stateName(each)])} value=${status} onChange=${setStatus} />
    <//>
    <${Loaded} query=${preview}>${view}<//>
    <p class="muted">${t("A job starts from the beginning, so it may repeat what it did before.")}</p>
  <//>`;
}
