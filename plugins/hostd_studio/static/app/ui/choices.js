// The options that a session, an agent and the configuration all choose from.

import { useId, useState } from "preact/hooks";
import { compact, tilde } from "../core/format.js";
import { html } from "../core/html.js";
import { t } from "../core/i18n.js";
import { useQuery } from "../core/query.js";
import { Select } from "./controls.js";
import { Field } from "./forms.js";

/** @returns {[string, string][]} */
export const approvalPolicies = () => [
  ["untrusted", t("Ask for everything")],
  ["on-request", t("Ask when needed")],
  ["never", t("Never ask")],
];

/** @returns {[string, string][]} */
export const sandboxModes = () => [
  ["read-only", t("Read only")],
  ["workspace-write", t("Write in the folder")],
  ["danger-full-access", t("No sandbox")],
];

export function useRuntimes() {
  return names(useQuery("runtime.list", {}, { on: ["plugin.", "config."] }).data?.runtimes);
}

export function useAgents() {
  return names(useQuery("agent.list", {}, { on: ["agent."] }).data?.agents);
}

/**
 * The folders of the latest sessions, and then those that jobs were given. A job's own session may
 * be in a throwaway checkout.
 * @returns {string[]}
 */
export function useFolders() {
  const folders = useQuery("session.folders", { skip_origin: "job:" }).data?.folders;
  const jobs = useQuery("jobs.list", { limit: 20 }).data?.jobs ?? [];
  return folders ? [...new Set([...folders, ...jobs.flatMap(({ spec }) => spec.cwd ?? [])])] : [];
}

/** How a form made from a schema shows these three keys. */
export function useChoiceLooks() {
  const placeholder = t("Default");
  return {
    runtime: { label: t("Runtime"), options: useRuntimes(), placeholder },
    approval_policy: { label: t("Approvals"), options: approvalPolicies(), placeholder },
    sandbox_mode: { label: t("Sandbox"), options: sandboxModes(), placeholder },
  };
}

/** @param {{choice: (name: string) => object}} props From `bindings`. */
export function ChoiceFields({ choice }) {
  return Object.entries(useChoiceLooks()).map(
    ([name, { label, options, placeholder }]) => html`<${Field} label=${label}>
      <${Select} options=${[["", placeholder], ...options]} ...${choice(name)} />
    <//>`,
  );
}

/** It suggests `folders`. @param {{folders: string[]}} props The others are an input's. */
export function FolderInput({ folders, ...props }) {
  return html`
    <input class="mono" list="folders" placeholder="~/path/to/project" ...${props} />
    <datalist id="folders">${folders.map((each) => html`<option value=${tilde(each)} />`)}</datalist>
  `;
}

/** @param {{value: string, onChange: (cwd: string) => void}} props */
export function ProjectPicker(props) {
  const options = [["", t("All projects")], ...useFolders().map((cwd) => [cwd, tilde(cwd)])];
  return html`<${Select} label=${t("Project")} options=${options} ...${props} />`;
}

/** @param {{name: string}[]} [named] */
function names(named = []) {
  return named.map(({ name }) => name);
}

/**
 * A field for any model's name, which suggests those on offer. The providers are asked for them
 * only once the user turns to the field.
 * @param {{sessionId?: string} & Record<string, any>} props
 */
export function ModelInput({ sessionId, ...input }) {
  const list = useId();
  const [wanted, setWanted] = useState(false);
  return html`<input spellcheck=${false} list=${list} onFocus=${() => setWanted(true)} ...${input} />
    <datalist id=${list}>${wanted && html`<${ModelOptions} sessionId=${sessionId} />`}</datalist>`;
}

/** @param {{sessionId?: string}} props */
function ModelOptions({ sessionId }) {
  const listed = useQuery("model.list", { session_id: sessionId }, { on: ["credentials."] });
  return listed.data?.models.map(({ provider, model, context_window }) => {
    const size = context_window && t("{count} tokens", { count: compact(context_window) });
    return html`<option value=${`${provider}:${model}`} label=${size || undefined} />`;
  });
}
