import { useState } from "preact/hooks";
import { ago, tilde } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { go, link } from "../../core/router.js";
import { Button, Select } from "../../ui/controls.js";
import { ICONS } from "../../ui/icons.js";
import { Sheet, Tabbed } from "../../ui/layout.js";
import { Empty, Loaded, Status, stateName } from "../../ui/states.js";
import { Job, POLL, stateOf } from "./job.js";
import { Schedules } from "./schedules.js";
import { Submission } from "./submission.js";

/** @import { Jobs, JobSummary } from "../../core/protocol.js" */

const PAGE = 100;
const STATUSES = ["queued", "running", "completed", "failed", "cancelled", "unknown"];

/** @type {import("../index.js").Page} */
export const page = {
  id: "jobs",
  title: () => t("Jobs"),
  icon: "M3 12a9 9 0 1 0 18 0 9 9 0 1 0-18 0M12 7v5l3 2",
  needs: ["jobs.list"],
  View: Jobs,
};

/** @param {import("../../core/router.js").Route} route */
function Jobs({ path: [tab, id], query }) {
  if (id) return html`<${Job} key=${id} job_id=${id} />`;
  if (query.has("new")) return html`<${Submission} key=${tab} scheduled=${tab === "schedules"} />`;
  const prefix = query.get("prefix") ?? undefined;
  const views = [
    ["queue", t("Queue"), html`<${Queue} prefix=${prefix} />`],
    ["schedules", t("Schedules"), html`<${Schedules} />`],
  ];
  const create = html`<${Button} kind="primary" icon=${ICONS.plus}
    onClick=${() => go(["jobs", tab ?? "queue"], { new: "" })}>
    ${tab === "schedules" ? t("New schedule") : t("New job")}
  <//>`;
  return html`<${Sheet} title=${page.title()} about=${t("Tasks that agents do unattended.")} actions=${create}>
    <${Tabbed} base=${["jobs"]} chosen=${tab} views=${views} />
  <//>`;
}

/** @param {{prefix?: string}} props */
function Queue({ prefix }) {
  const [status, setStatus] = useState(/** @type {JobSummary["status"] | ""} */ (""));
  const [limit, setLimit] = useState(PAGE);
  const listed = useQuery("jobs.list", { prefix, status: status || null, limit }, POLL);
  const options = [["", t("Any status")], ...STATUSES.map((each) => [each, stateName(each)])];
  /** @param {Jobs} found */
  function view({ jobs }) {
    if (!jobs.length) {
      return html`<${Empty} icon=${page.icon} title=${status ? t("Nothing matches.") : t("No jobs yet")}>
        ${t("Submit one here, or a whole batch with hostd jobs submit.")}
      <//>`;
    }
    return html`
      <div class="list">${jobs.map(row)}</div>
      ${jobs.length >= limit && html`<${Button} onClick=${() => setLimit(limit + PAGE)}>${t("Show more")}<//>`}
    `;
  }
  return html`<div class="stack">
    <div class="row">
      <${Select} label=${t("Status")} options=${options} value=${status} onChange=${setStatus} />
      ${prefix && html`<code>${prefix}</code><a href=${link(["jobs"])}>${t("Show all")}</a>`}
    </div>
    <${Loaded} query=${listed}>${view}<//>
  </div>`;
}

/** @param {JobSummary} job */
function row(job) {
  const { job_id, task, spec, schedule, created } = job;
  const about = [ago(created), schedule, spec.agent, tilde(spec.repo ?? spec.cwd)];
  return html`<a class="row" key=${job_id} href=${link(["jobs", "queue", job_id])}>
    <span class="grow">
      <span class="clip">${task}</span>
      <small class="clip">${about.filter(Boolean).join(" · ")}</small>
    </span>
    <${Status} state=${stateOf(job)} />
  </a>`;
}
