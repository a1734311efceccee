import { useState } from "preact/hooks";
import { call } from "../../core/connection.js";
import { absolute, duration, moment, spending, tilde, visible } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { go, link } from "../../core/router.js";
import { ApprovalCard } from "../../ui/approval.js";
import { approvalPolicies, FolderInput, sandboxModes, useFolders } from "../../ui/choices.js";
import { Button } from "../../ui/controls.js";
import { confirmFirst, Dialog, openDialog } from "../../ui/dialog.js";
import { Diff } from "../../ui/diff.js";
import { bindings, Field } from "../../ui/forms.js";
import { ICONS } from "../../ui/icons.js";
import { Facts, Section, Sheet } from "../../ui/layout.js";
import { Markdown } from "../../ui/markdown.js";
import { Loaded, Notice, sentence } from "../../ui/states.js";
import { JobStatus, POLL } from "./status.js";

/** @import { Json } from "../../core/html.js" */
/** @import { JobReport, Methods } from "../../core/protocol.js" */

/** @param {{job_id: string}} props */
export function Job({ job_id }) {
  const shown = useQuery("jobs.show", { job_id }, POLL);
  const job = shown.data;
  const cancel = () =>
    confirmFirst({
      title: t("Cancel this job?"),
      text: t("It stops for good. What it has already changed stays."),
      verb: t("Cancel the job"),
      onSubmit: () => call("jobs.cancel", { job_id }).then(shown.reload),
    });
  const retry = () => openDialog(html`<${RetryDialog} job=${job} />`);
  const respond = (/** @type {Omit<Methods["jobs.respond"]["params"], "job_id">} */ answer) =>
    call("jobs.respond", { job_id, ...answer }).then(shown.reload);
  // Both keep their places, so that neither can appear under the pointer.
  const actions = html`
    <${Button} icon=${ICONS.stop} disabled=${!job || job.finished || job.cancelling} onClick=${cancel}>${t("Cancel")}<//>
    <${Button} icon=${ICONS.reload} disabled=${!job?.finished} onClick=${retry}>${t("Run again")}<//>
  `;
  const view = (/** @type {JobReport} */ job) => html`
    <div class="card stack">
      <p class="verbatim">${job.task}</p>
      <${Facts} facts=${factsOf(job)} />
    </div>
    ${job.error && html`<${Notice} tone=${job.status === "unknown" ? "warn" : "bad"}>${whyOf(job)}<//>`}
    ${job.approvals.map(
      (/** @type {Json} */ approval) =>
        html`<${ApprovalCard} key=${approval.approval_id} approval=${approval} relay=${respond} />`,
    )}
    ${job.answer && html`<${Section} title=${t("Answer")}><${Markdown} text=${job.answer} /><//>`}
    ${
      job.diff &&
      html`<${Section} title=${t("Changes")}><div class="framed"><${Diff} text=${job.diff} /></div><//>`
    }
    ${
      job.uncertain.length > 0 &&
      html`<${Section} title=${t("Also changed, maybe by others")}>
        <pre class="boxed" tabindex="0">${visible(job.uncertain.join("\n"))}</pre>
      <//>`
    }
  `;
  return html`<${Sheet} title=${t("Job")} about=${job_id} back=${link(["jobs"])} actions=${actions}>
    <${Loaded} query=${shown}>${view}<//>
  <//>`;
}

/** @param {{job: JobReport}} props */
function RetryDialog({ job: { job_id, task, spec } }) {
  const [given, setGiven] = useState({ folder: tilde(spec.cwd ?? "") });
  const folders = useFolders();
  async function retry() {
    const queued = await call("jobs.retry", { job_id, cwd: absolute(given.folder) || null });
    go(["jobs", "queue", queued.job_id]);
  }
  return html`<${Dialog} title=${t("Run this job again?")} verb=${t("Run again")} onSubmit=${retry}>
    <p class="verbatim preview" tabindex="0">${task}</p>
    ${
      spec.cwd
        ? html`<${Field} label=${t("Folder")}>
            <${FolderInput} required folders=${folders} ...${bindings(given, setGiven).text("folder")} />
          <//>`
        : html`<code>${spec.repo}</code>`
    }
    <p class="muted">${t("A job starts from the beginning, so it may repeat what it did before.")}</p>
  <//>`;
}

/** @param {JobReport} job */
function whyOf({ status, error }) {
  const headline =
    status === "unknown"
      ? t("The job was interrupted, and may have acted. Read its session before you run it again.")
      : t("The job did not complete.");
  return html`<p><strong>${headline}</strong></p><p lang="en">${sentence(error ?? "")}</p>`;
}

/** In a fleet, a session stays on the Host that ran it. @param {{session_id: string}} props */
function SessionLink({ session_id }) {
  const here = useQuery("session.get", { session_id }).data;
  return here ? html`<a href=${link(["sessions", session_id])}>${session_id}</a>` : session_id;
}

/** @param {JobReport} job */
function factsOf(job) {
  const { spec, usage, started, finished, session_id, batch, retry_of } = job;
  const linked = (/** @type {string} */ tab, /** @type {string} */ id) =>
    html`<a href=${link(["jobs", tab, id])}>${id}</a>`;
  return [
    [t("Status"), html`<${JobStatus} job=${job} />`],
    [t("Submitted"), moment(job.created)],
    [job.schedule ? t("Schedule") : t("Batch"), linked("batches", batch)],
    [t("Retry of"), retry_of && linked("queue", retry_of)],
    [
      t("Time"),
      started &&
        finished &&
        (started === finished ? "< 1 s" : duration(Date.parse(finished) - Date.parse(started))),
    ],
    [t("Tokens"), usage.input_tokens && spending(usage)],
    [t("Attempts"), job.attempt > 1 && job.attempt],
    [t("Denied"), job.denied],
    [t("Agent"), spec.agent],
    [t("Runtime"), spec.runtime],
    [t("Model"), spec.model],
    [t("Approvals"), new Map(approvalPolicies()).get(spec.approval_policy)],
    [t("Sandbox"), new Map(sandboxModes()).get(spec.sandbox_mode)],
    [t("Repository"), [spec.repo, spec.ref].filter(Boolean).join(" · ")],
    [t("Folder"), tilde(job.workspace ?? spec.cwd ?? "")],
    [t("Branch"), job.branch],
    [t("Host"), job.host],
    [t("Session"), session_id && html`<${SessionLink} session_id=${session_id} />`],
  ];
}
