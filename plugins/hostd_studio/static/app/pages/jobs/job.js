import { call } from "../../core/connection.js";
import { compact, duration, moment, tilde } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { go, link } from "../../core/router.js";
import { ApprovalCard } from "../../ui/approval.js";
import { Button } from "../../ui/controls.js";
import { Diff } from "../../ui/diff.js";
import { ICONS } from "../../ui/icons.js";
import { Facts, Section, Sheet } from "../../ui/layout.js";
import { Markdown } from "../../ui/markdown.js";
import { Loaded, Notice, Status } from "../../ui/states.js";

/** @import { Json } from "../../core/html.js" */
/** @import { JobReport, JobSummary, Methods } from "../../core/protocol.js" */

/** A job may run on another Host, whose events do not reach this one. */
export const POLL = { everyMs: 2000, on: ["turn."] };

/** @param {JobSummary} job */
export function stateOf({ status, approvals }) {
  return approvals.length ? "waiting" : status;
}

/** @param {{job_id: string}} props */
export function Job({ job_id }) {
  const shown = useQuery("jobs.show", { job_id }, POLL);
  const cancel = () => call("jobs.cancel", { job_id }).then(shown.reload);
  const retry = async () => go(["jobs", "queue", (await call("jobs.retry", { job_id })).job_id]);
  const respond = (/** @type {Omit<Methods["jobs.respond"]["params"], "job_id">} */ answer) =>
    call("jobs.respond", { job_id, ...answer }).then(shown.reload);
  const action =
    shown.data && ["queued", "running"].includes(shown.data.status)
      ? html`<${Button} icon=${ICONS.stop} disabled=${shown.data.cancelling} onClick=${cancel}>${t("Cancel")}<//>`
      : shown.data && html`<${Button} icon=${ICONS.reload} onClick=${retry}>${t("Run again")}<//>`;
  const view = (/** @type {JobReport} */ job) => html`
    <div class="card stack">
      <p class="verbatim">${job.task}</p>
      <${Facts} facts=${factsOf(job)} />
    </div>
    ${job.error && html`<${Notice} tone=${job.status === "unknown" ? "warn" : "bad"}>${job.error}<//>`}
    ${job.approvals.map(
      (/** @type {Json} */ approval) =>
        html`<${ApprovalCard} key=${approval.approval_id} approval=${approval} relay=${respond} />`,
    )}
    ${job.answer && html`<${Section} title=${t("Answer")}><${Markdown} text=${job.answer} /><//>`}
    ${
      job.diff &&
      html`<${Section} title=${t("Changes")}><div class="framed"><${Diff} text=${job.diff} /></div><//>`
    }
  `;
  return html`<${Sheet} title=${t("Job")} about=${job_id} back=${link(["jobs"])} actions=${action}>
    <${Loaded} query=${shown}>${view}<//>
  <//>`;
}

/** @param {JobReport} job */
function factsOf(job) {
  const { spec, usage, started, finished, session_id } = job;
  const tokens = {
    input: compact(usage.input_tokens ?? 0),
    output: compact(usage.output_tokens ?? 0),
  };
  return [
    [t("Status"), html`<${Status} state=${stateOf(job)} />`],
    [t("Submitted"), moment(job.created)],
    [
      t("Time"),
      started &&
        finished &&
        (started === finished ? "< 1 s" : duration(Date.parse(finished) - Date.parse(started))),
    ],
    [t("Tokens"), usage.input_tokens && t("{input} tokens in, {output} out", tokens)],
    [t("Attempts"), job.attempt > 1 && job.attempt],
    [t("Denied"), job.denied],
    [t("Agent"), spec.agent],
    [t("Repository"), [spec.repo, spec.ref].filter(Boolean).join(" · ")],
    [t("Folder"), tilde(job.workspace ?? spec.cwd ?? "")],
    [t("Host"), job.host],
    [t("Session"), session_id && html`<a href=${link(["sessions", session_id])}>${session_id}</a>`],
  ];
}
