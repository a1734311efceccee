// A batch from a file. The Host reads it, and the page shows its jobs before any is queued.

import { useMemo, useState } from "preact/hooks";
import { call } from "../../core/connection.js";
import { absolute, tilde } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { go, link } from "../../core/router.js";
import { FolderInput, useFolders } from "../../ui/choices.js";
import { Button } from "../../ui/controls.js";
import { bindings, Checkbox, Field, Form } from "../../ui/forms.js";
import { Sheet } from "../../ui/layout.js";
import { Table } from "../../ui/table.js";
import { newBatch } from "./submission.js";

/** @import { Json } from "../../core/html.js" */
/** @import { Column } from "../../ui/table.js" */

const MAX_MIB = 32;
const SHOWN = 200;

export function FileSubmission() {
  const [given, setGiven] = useState(/** @type {Json} */ ({}));
  const [read, setRead] = useState(/** @type {{from: Json, jobs: Json[]} | null} */ (null));
  const { text, flag } = bindings(given, setGiven);
  const jobs = read?.from === given ? read.jobs : null;
  const choose = (/** @type {any} */ event) => setGiven({ ...given, file: event.target.files[0] });
  // So that choosing the same file again, once it has been corrected, counts as a change.
  const forget = (/** @type {any} */ event) => {
    event.target.value = "";
    choose(event);
  };
  async function check() {
    const { file, folder = "", worktree } = given;
    const params = { name: file.name, data: await inBase64(file), cwd: absolute(folder) || null };
    const found = (await call("jobs.read", params)).jobs;
    const placed = found.map((job) => (worktree && job.cwd ? { ...job, worktree } : job));
    setRead({ from: given, jobs: placed });
  }
  return html`<${Sheet} title=${t("Submit a file")} back=${link(["jobs", "batches"])}>
    <${Form} onSubmit=${check} actions=${html`<${Button} kind=${jobs ? undefined : "primary"}>${t("Check the file")}<//>`}>
      <${Field} label=${t("File of jobs")}
        hint=${t("CSV with a header row, or JSON lines. Each job has a task, and may have a cwd or a repo, an agent and more.")}>
        <input type="file" required onClick=${forget} onChange=${choose} />
      <//>
      <${Field} label=${t("Folder")} hint=${t("For jobs that name none, and for relative paths.")}>
        <${FolderInput} folders=${useFolders()} ...${text("folder")} />
      <//>
      <${Checkbox} label=${t("Give each job a fresh git worktree")} ...${flag("worktree")} />
    <//>
    ${jobs && html`<${Preview} jobs=${jobs} />`}
  <//>`;
}

/** @param {{jobs: Json[]}} props */
function Preview({ jobs }) {
  const batch = useMemo(newBatch, [JSON.stringify(jobs)]);
  async function submit() {
    await call("jobs.submit", { jobs: /** @type {any[]} */ (jobs), batch });
    go(["jobs", "batches", batch]);
  }
  /** @type {Column<Json>[]} */
  const columns = [
    [t("Task"), (job) => job.task.slice(0, SHOWN)],
    [t("Folder or git URL"), (job) => html`<code>${tilde(job.repo ?? job.cwd)}</code>`],
    [t("Settings"), settingsOf],
  ];
  return html`<${Form} onSubmit=${submit} actions=${html`<${Button} kind="primary">${t("Submit")}<//>`}>
    <h2>${t("Jobs: {count}", { count: jobs.length })}</h2>
    <${Table} label=${t("Jobs")} columns=${columns} rows=${jobs} />
  <//>`;
}

/** @param {Json} job */
function settingsOf({ task, cwd, repo, ...settings }) {
  return Object.entries(settings)
    .map(([name, value]) => (typeof value === "string" ? `${name}: ${value}` : name))
    .join(", ");
}

/** The bytes go as they are, since the Host works out their encoding. @param {File} file @returns {Promise<string>} */
async function inBase64(file) {
  const { name, size } = file;
  if (size > MAX_MIB << 20) {
    throw new Error(t("{name} is larger than {size} MiB. Split it.", { name, size: MAX_MIB }));
  }
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result).split(",")[1] ?? "");
    reader.onerror = () =>
      reject(new Error(t("{name} has changed or is gone. Choose it again.", { name })));
    reader.readAsDataURL(file);
  });
}
