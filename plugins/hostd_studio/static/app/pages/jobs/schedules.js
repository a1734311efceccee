import { call, isKind } from "../../core/connection.js";
import { moment, tilde, timeZone } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { go, link } from "../../core/router.js";
import { Button } from "../../ui/controls.js";
import { confirmFirst } from "../../ui/dialog.js";
import { draftOf, Editor } from "../../ui/editor.js";
import { ICONS } from "../../ui/icons.js";
import { Sheet } from "../../ui/layout.js";
import { SchemaFields, useParamSchema } from "../../ui/schema-form.js";
import { Empty, Loaded, Notice, Spinner, sentence } from "../../ui/states.js";
import { fromForm, toForm, useJobForm } from "./fields.js";
import { JobStatus } from "./status.js";

/** @import { Json } from "../../core/html.js" */
/** @import { JobSummary, ScheduleEntry, Schedules } from "../../core/protocol.js" */
/** @import { Subject, Version } from "../../ui/editor.js" */

const POLL = { everyMs: 5000 };
const LIST = ["jobs", "schedules"];

export function Schedules() {
  const listed = useQuery("schedule.list", {}, POLL);
  /** @param {ScheduleEntry} schedule */
  function row(schedule) {
    const { name, cron, time_zone, job } = schedule;
    return html`<article class="stack schedule" key=${name} aria-label=${name}>
      <div class="row wrap">
        <div class="row wrap grow heading"><strong>${name}</strong><code>${cron}</code><small>${time_zone}</small></div>
        <div class="row">
          <a class="button quiet" href=${link([...LIST, name])}>${t("Edit")}</a>
          <${Actions} name=${name} onRemoved=${listed.reload} />
        </div>
      </div>
      <span class="clip">${job.task}</span>
      <small class="clip">${tilde(job.repo ?? job.cwd)}</small>
      <${Runs} schedule=${schedule} />
    </article>`;
  }
  const view = (/** @type {Schedules} */ { schedules }) =>
    schedules.length
      ? html`<div class="list">${schedules.map(row)}</div>`
      : html`<${Empty} icon=${ICONS.reload} title=${t("No schedules yet")}>
          ${t("A schedule submits a job at set times, such as every night.")}
        <//>`;
  return html`<${Loaded} query=${listed}>${view}<//>`;
}

/** @param {{name: string}} props */
export function Schedule({ name }) {
  const shown = useQuery("schedule.get", { name }, POLL);
  const id = `schedule.${name}`;
  /** @returns {Promise<Version>} */
  async function read() {
    try {
      const schedule = await call("schedule.get", { name });
      return { value: editable(schedule), revision: schedule.revision };
    } catch (error) {
      if (isKind(error, "not_found")) return { value: undefined };
      throw error;
    }
  }
  /** @type {Subject["write"]} */
  const write = (value, { revision }) =>
    revision
      ? call("schedule.update", { schedule: storable(value), revision })
      : call("schedule.add", { schedule: storable(value) });
  const editor = (/** @type {Json} */ saved) =>
    html`<${ScheduleEditor} key="editor" id=${id} saved=${saved} read=${read} write=${write} onSaved=${shown.reload} />`;
  const schedule = shown.data;
  const stranded = isKind(shown.error, "not_found") && draftOf(id).value;
  return html`<${Sheet} title=${t("Schedule")} about=${name} back=${link(LIST)}
    actions=${schedule && html`<${Actions} name=${name} onRemoved=${() => go(LIST)} />`}>
    ${schedule && html`<div class="card stack schedule"><${Runs} schedule=${schedule} /></div>`}
    ${stranded && html`<${Notice}>${t("This schedule has been removed. Saving adds it again.")}<//>`}
    ${schedule ? editor(editable(schedule)) : stranded ? editor(stranded.base) : html`<${Loaded} query=${shown} />`}
  <//>`;
}

export function NewSchedule() {
  const blank = { time_zone: timeZone(), job: useJobForm().blank };
  const write = (/** @type {Json} */ value) => call("schedule.add", { schedule: storable(value) });
  return html`<${Sheet} title=${t("New schedule")} back=${link(LIST)}>
    <${ScheduleEditor} id="new-schedule" saved=${blank} write=${write} onSaved=${() => go(LIST)} />
  <//>`;
}

/** @param {Omit<Subject, "children">} subject */
function ScheduleEditor(subject) {
  const schema = useParamSchema("schedule.add", "schedule");
  const { fieldsOf } = useJobForm();
  /** @param {Json} value @returns {import("../../ui/schema-form.js").Looks} */
  const fields = (value) => ({
    name: !subject.read && { label: t("Name"), placeholder: "nightly" },
    cron: {
      label: t("When"),
      hint: t("A cron expression, or @daily."),
      placeholder: "0 3 * * mon-fri",
    },
    time_zone: { label: t("Time zone") },
    overlap: {
      label: t("If the last run has not ended"),
      hint: "",
      options: [
        ["skip", t("Skip")],
        ["allow", t("Run anyway")],
      ],
    },
    catch_up_seconds: { label: t("May be late by (seconds)"), hint: "" },
    job: { label: t("Job"), fields: fieldsOf(value.job) },
  });
  /** @type {Subject["children"]} */
  const form = (value, onChange) =>
    html`<${SchemaFields} schema=${schema} fields=${fields(value)} value=${value} onChange=${onChange} />`;
  return schema ? html`<${Editor} ...${subject}>${form}<//>` : html`<${Spinner} />`;
}

/** @param {{name: string, onRemoved: () => void}} props */
function Actions({ name, onRemoved }) {
  async function remove() {
    await call("schedule.remove", { name });
    draftOf(`schedule.${name}`).set(null);
    onRemoved();
  }
  const ask = () =>
    confirmFirst({
      title: t("Remove {name}?", { name }),
      text: t("Its jobs stay, and those that run go on."),
      verb: t("Remove"),
      onSubmit: remove,
    });
  return html`
    <a class="button quiet" href=${link(["jobs", "batches", name])}>${t("Jobs")}</a>
    <${Button} kind="quiet" icon=${ICONS.trash} label=${t("Remove")} onClick=${ask} />
  `;
}

/** Its last, current and next run. @param {{schedule: ScheduleEntry}} props */
function Runs({ schedule: { last, current, next, problem } }) {
  const run = (/** @type {JobSummary} */ job, /** @type {string} */ text) =>
    html`<a class="row" href=${link(["jobs", "queue", job.job_id])}><small>${text}</small><${JobStatus} job=${job} /></a>`;
  return html`
    <div class="row wrap runs">
      ${last && run(last, t("Last run: {time}", { time: moment(last.created) }))}
      ${current && run(current, t("Current run"))}
      ${!last && !current && html`<small>${t("It has not run yet.")}</small>`}
      ${next && html`<small>${t("Next run: {time}", { time: moment(next) })}</small>`}
    </div>
    ${last?.error && !problem && html`<small>${sentence(last.error)}</small>`}
    ${problem && html`<${Notice} tone="bad">${`${t("Its next run will fail.")} ${problem}`}<//>`}
  `;
}

/** Without what the Host only reports. @param {ScheduleEntry} schedule */
function editable({ revision, next, last, current, problem, job, ...settings }) {
  return { ...settings, job: toForm(job) };
}

/** @param {Json} value @returns {any} */
function storable(value) {
  return { ...value, job: fromForm(value.job) };
}
