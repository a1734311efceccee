// The form of a job, for one that runs now and for a schedule's. One field, `place`, stands for
// both `cwd` and `repo`.

import { absolute, tilde } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import {
  approvalPolicies,
  FolderInput,
  ModelInput,
  sandboxModes,
  useAgents,
  useFolders,
  useRuntimes,
} from "../../ui/choices.js";

/** @import { Json } from "../../core/html.js" */
/** @import { Bound, Looks } from "../../ui/schema-form.js" */

/** It keeps `repo`, since a repository may be a path, which looks like a folder. @param {Json} job */
export function toForm({ cwd, ...job }) {
  return { ...job, place: job.repo ?? tilde(cwd) };
}

/** @param {Json} form @returns {any} */
export function fromForm(form = {}) {
  const { place = "", repo, ref, worktree, ...job } = form;
  return isRepository(form)
    ? { ...job, repo: place.trim(), ref }
    : { ...job, cwd: absolute(place), worktree };
}

/** @param {Json} form */
function isRepository({ place = "", repo }) {
  return place === repo || /^[^/]+:/.test(place);
}

/** A new job's form, and a function that gives the fields for a form. */
export function useJobForm() {
  const [folders, agents, runtimes] = [useFolders(), useAgents(), useRuntimes()];
  const typed = (/** @type {Bound} */ { value = "", onChange }) => ({
    value,
    onInput: (/** @type {any} */ event) => onChange(event.target.value || undefined),
  });
  /** @param {Json} form @returns {Looks} */
  const fieldsOf = (form = {}) => ({
    task: { label: t("Task"), rows: 5 },
    place: {
      label: t("Folder or git URL"),
      hint: t("A URL gets a fresh checkout."),
      wide: true,
      control: (bound) => html`<${FolderInput} required folders=${folders} ...${typed(bound)} />`,
    },
    cwd: false,
    repo: false,
    ref: isRepository(form) && { label: t("Branch, tag or commit") },
    worktree: !isRepository(form) && { label: t("In a fresh git worktree"), hint: "" },
    agent: { label: t("Agent"), options: agents, placeholder: t("No agent") },
    runtime: { label: t("Runtime"), options: runtimes },
    model: {
      label: t("Model"),
      control: (bound) => html`<${ModelInput} placeholder=${t("Default")} ...${typed(bound)} />`,
    },
    approval_policy: { label: t("Approvals"), options: approvalPolicies() },
    sandbox_mode: { label: t("Sandbox"), options: sandboxModes() },
    approvals: {
      label: t("If it has to ask"),
      options: [
        ["wait", t("Wait")],
        ["deny", t("Deny")],
      ],
    },
    idempotent: { label: t("Safe to run twice"), hint: "" },
    output_schema: { label: t("JSON Schema of the answer"), hint: "" },
  });
  return { blank: { place: tilde(folders[0] ?? "") }, fieldsOf };
}
