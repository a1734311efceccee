import { call } from "../../core/connection.js";
import { absolute, tilde } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { go, link } from "../../core/router.js";
import { useDraft } from "../../core/store.js";
import { ChoiceFields, FolderInput, useAgents, useFolders } from "../../ui/choices.js";
import { Button, Select } from "../../ui/controls.js";
import { bindings, Checkbox, Field, Form } from "../../ui/forms.js";
import { Sheet } from "../../ui/layout.js";

/** @import { Json } from "../../core/html.js" */

/** A job, to run now or on a schedule. @param {{scheduled: boolean}} props */
export function Submission({ scheduled }) {
  const [edits, setEdits] = useDraft(
    scheduled ? "schedule" : "job",
    /** @type {Json | null} */ (null),
  );
  const folders = useFolders();
  const defaults = {
    place: tilde(folders[0] ?? ""),
    time_zone: Intl.DateTimeFormat().resolvedOptions().timeZone,
  };
  const { text, choice, flag } = bindings(edits ?? {}, setEdits, defaults);
  const isRepository = /^[^/]+:/.test(edits?.place ?? "");

  async function submit() {
    const given = Object.entries({ ...defaults, ...edits }).filter(([, value]) => value);
    const { name, cron, time_zone, place, ref, task, ...settings } = Object.fromEntries(given);
    const job = {
      task,
      ...settings,
      ...(isRepository ? { repo: place.trim(), ref } : { cwd: absolute(place) }),
    };
    if (scheduled) {
      await call("schedule.add", { schedule: { name, cron, time_zone, job } });
      go(["jobs", "schedules"]);
    } else {
      go(["jobs", "queue", (await call("jobs.submit", { jobs: [job] })).job_ids[0]]);
    }
    setEdits(null);
  }

  const timing = html`<div class="columns">
    <${Field} label=${t("Name")}><input required placeholder="nightly" ...${text("name")} /><//>
    <${Field} label=${t("When")} hint=${t("A cron expression, or @daily.")}>
      <input required class="mono" placeholder="0 3 * * mon-fri" ...${text("cron")} />
    <//>
    <${Field} label=${t("Time zone")}><input required ...${text("time_zone")} /><//>
  </div>`;
  const ifAsked = [
    ["", t("Wait for an answer")],
    ["deny", t("Deny")],
  ];
  return html`<${Sheet} title=${scheduled ? t("New schedule") : t("New job")}
    back=${link(["jobs", scheduled ? "schedules" : "queue"])}>
    <${Form} onSubmit=${submit} actions=${html`<${Button} kind="primary">${t("Submit")}<//>`}>
      ${scheduled && timing}
      <${Field} label=${t("Task")}><textarea required rows="5" ...${text("task")} /><//>
      <${Field} label=${t("Folder or git URL")} hint=${t("A URL gets a fresh checkout.")}>
        <${FolderInput} required folders=${folders} ...${text("place")} />
      <//>
      ${isRepository && html`<${Field} label=${t("Branch, tag or commit")}><input class="mono" ...${text("ref")} /><//>`}
      <div class="columns">
        <${Field} label=${t("Agent")}>
          <${Select} options=${[["", t("No agent")], ...useAgents()]} ...${choice("agent")} />
        <//>
        <${ChoiceFields} choice=${choice} />
        <${Field} label=${t("If it has to ask")}><${Select} options=${ifAsked} ...${choice("approvals")} /><//>
      </div>
      <${Checkbox} label=${t("It is safe to run again after an interruption")} ...${flag("idempotent")} />
    <//>
  <//>`;
}
