import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { go } from "../../core/router.js";
import { Button } from "../../ui/controls.js";
import { ICONS } from "../../ui/icons.js";
import { Sheet, Tabbed } from "../../ui/layout.js";
import { Batch, Batches } from "./batches.js";
import { FileSubmission } from "./file.js";
import { Job } from "./job.js";
import { Queue } from "./queue.js";
import { NewSchedule, Schedule, Schedules } from "./schedules.js";
import { Submission } from "./submission.js";

/** @type {import("../index.js").Page} */
export const page = {
  id: "jobs",
  title: () => t("Jobs"),
  icon: ICONS.clock,
  needs: ["jobs.list"],
  View: Jobs,
};

/** @param {import("../../core/router.js").Route} route */
function Jobs({ path: [tab, id], query }) {
  const status = query.get("status") ?? undefined;
  if (tab === "schedules" && id) return html`<${Schedule} key=${id} name=${id} />`;
  if (tab === "batches" && id) return html`<${Batch} key=${id} batch=${id} status=${status} />`;
  if (id) return html`<${Job} key=${id} job_id=${id} />`;
  if (query.has("new")) {
    if (tab === "schedules") return html`<${NewSchedule} />`;
    return tab === "batches" ? html`<${FileSubmission} />` : html`<${Submission} />`;
  }
  const views = [
    ["queue", t("Queue"), html`<${Queue} status=${status} />`],
    ["batches", t("Batches"), html`<${Batches} />`],
    ["schedules", t("Schedules"), html`<${Schedules} />`],
  ];
  const create = (/** @type {string} */ where) => () => go(["jobs", where], { new: "" });
  const actions =
    tab === "schedules"
      ? html`<${Button} kind="primary" icon=${ICONS.plus} onClick=${create(tab)}>${t("New schedule")}<//>`
      : html`
          <${Button} icon=${ICONS.file} onClick=${create("batches")}>${t("Submit a file")}<//>
          <${Button} kind="primary" icon=${ICONS.plus} onClick=${create("queue")}>${t("New job")}<//>
        `;
  return html`<${Sheet} title=${page.title()} about=${t("Tasks that agents do unattended.")} actions=${actions}>
    <${Tabbed} base=${["jobs"]} chosen=${tab} views=${views} />
  <//>`;
}
