import { call } from "../../core/connection.js";
import { moment } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { link } from "../../core/router.js";
import { Button } from "../../ui/controls.js";
import { confirmFirst } from "../../ui/dialog.js";
import { ICONS } from "../../ui/icons.js";
import { Empty, Loaded } from "../../ui/states.js";

/** @import { ScheduleEntry, Schedules } from "../../core/protocol.js" */

export function Schedules() {
  const listed = useQuery("schedule.list", {}, { everyMs: 10_000 });
  const remove = (/** @type {string} */ name) =>
    confirmFirst({
      title: t("Remove {name}?", { name }),
      text: t("Its jobs stay, and those that run go on."),
      verb: t("Remove"),
      onSubmit: () => call("schedule.remove", { name }).then(listed.reload),
    });
  /** @param {ScheduleEntry} schedule */
  const row = ({
    name,
    cron,
    time_zone,
    job,
    next,
  }) => html`<article class="row" key=${name} aria-label=${name}>
    <div class="grow">
      <div class="row wrap"><strong>${name}</strong><code>${cron}</code><small>${time_zone}</small></div>
      <span class="clip">${job.task}</span>
      <small>${next && t("Next run: {time}", { time: moment(next) })}</small>
    </div>
    <a class="button quiet" href=${link(["jobs", "queue"], { prefix: name })}>${t("Jobs")}</a>
    <${Button} kind="quiet" icon=${ICONS.trash} label=${t("Remove")} onClick=${() => remove(name)} />
  </article>`;
  const view = (/** @type {Schedules} */ { schedules }) =>
    schedules.length
      ? html`<div class="list">${schedules.map(row)}</div>`
      : html`<${Empty} icon=${ICONS.reload} title=${t("No schedules yet")}>
          ${t("A schedule submits a job at set times, such as every night.")}
        <//>`;
  return html`<${Loaded} query=${listed}>${view}<//>`;
}
