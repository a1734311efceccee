import { call } from "../core/connection.js";
import { tilde } from "../core/format.js";
import { html } from "../core/html.js";
import { t } from "../core/i18n.js";
import { useDraft } from "../core/store.js";
import { Button } from "./controls.js";
import { Form } from "./forms.js";
import { toast } from "./toasts.js";

/** @typedef {{text: string, revision: string}} Version */

/**
 * Edits one of the Host's files. The draft keeps the revision that it began from, so the Host
 * refuses it if the file has changed since.
 * @param {object} props
 * @param {Version & {path: string}} props.file
 * @param {"memory.set" | "policy.set"} props.method
 * @param {string} props.label
 * @param {string} [props.example]
 * @param {() => void} props.onSaved
 */
export function FileEditor({ file, method, label, example, onSaved }) {
  const [draft, setDraft] = useDraft(method, /** @type {Version | null} */ (null));
  const { text, revision } = draft ?? file;
  async function save() {
    try {
      await call(method, { text, revision });
    } finally {
      onSaved();
    }
    setDraft(null);
    toast(t("Saved"));
  }
  const actions = html`
    <${Button} kind="primary" disabled=${!draft}>${t("Save")}<//>
    ${draft && html`<${Button} onClick=${() => setDraft(null)}>${t("Discard changes")}<//>`}
    <small class="grow clip mono right">${tilde(file.path)}</small>
  `;
  return html`<${Form} onSubmit=${save} actions=${actions}>
    <textarea class="mono" rows="10" spellcheck=${false} aria-label=${label} placeholder=${example}
      value=${text} onInput=${(/** @type {any} */ event) => setDraft({ text: event.target.value, revision })} />
  <//>`;
}
