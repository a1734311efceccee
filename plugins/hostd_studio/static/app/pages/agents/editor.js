import { call } from "../../core/connection.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { go } from "../../core/router.js";
import { useDraft } from "../../core/store.js";
import { ChoiceFields, ModelInput } from "../../ui/choices.js";
import { Button } from "../../ui/controls.js";
import { bindings, Field, Form } from "../../ui/forms.js";
import { toast } from "../../ui/toasts.js";

/** @import { Json } from "../../core/html.js" */

const LISTS = ["tools", "mcp_servers"];
const NONE = "-";

/**
 * The draft holds only what was edited, so keys that have no field here are kept.
 * @param {{name?: string, preset?: Json, taken?: string[]}} props
 */
export function Editor({ name, preset = {}, taken = [] }) {
  const [edits, setEdits] = useDraft(`agent.${name ?? ""}`, /** @type {Json | null} */ (null));
  const { text, choice } = bindings(edits ?? {}, setEdits, asTyped(preset));

  async function save() {
    const { name: typedName, ...changes } = edits ?? {};
    const saveAs = name ?? typedName.trim();
    if (taken.includes(saveAs)) throw new Error(t("There is an agent of that name already."));
    await call("agent.save", { name: saveAs, preset: { ...preset, ...asSaved(changes) } });
    setEdits(null);
    toast(t("Saved"));
    go(["agents", saveAs]);
  }

  const actions = html`
    <${Button} kind="primary" disabled=${!edits}>${name ? t("Save") : t("Create")}<//>
    ${edits && html`<${Button} onClick=${() => setEdits(null)}>${t("Discard changes")}<//>`}
  `;
  const listHint = t("Separate them with commas. Empty allows all, and a dash none.");
  return html`<${Form} onSubmit=${save} actions=${actions}>
    ${!name && html`<${Field} label=${t("Name")}><input required placeholder="reviewer" ...${text("name")} /><//>`}
    <${Field} label=${t("Description")}><input ...${text("description")} /><//>
    <${Field} label=${t("Instructions")} hint=${t("The model reads these at the start of each turn.")}>
      <textarea rows="8" ...${text("instructions")} />
    <//>
    <div class="columns">
      <${Field} label=${t("Model")}><${ModelInput} placeholder=${t("Default")} ...${text("model")} /><//>
      <${ChoiceFields} choice=${choice} />
    </div>
    <div class="columns">
      <${Field} label=${t("Tools")} hint=${listHint}>
        <input class="mono" placeholder="shell, view_*" ...${text("tools")} />
      <//>
      <${Field} label=${t("MCP servers")} hint=${listHint}>
        <input class="mono" ...${text("mcp_servers")} />
      <//>
    </div>
  <//>`;
}

/** @param {Json} preset */
function asTyped(preset) {
  const lists = LISTS.filter((key) => preset[key]).map((key) => [
    key,
    preset[key].join(", ") || NONE,
  ]);
  return { ...preset, ...Object.fromEntries(lists) };
}

/** @param {Record<string, string>} typed */
function asSaved(typed) {
  const saved = Object.entries(typed).map(([key, text]) => {
    if (!text.trim()) return [key, null];
    if (!LISTS.includes(key)) return [key, text.trim()];
    return [key, text.split(/[\s,，]+/).filter((word) => word && word !== NONE)];
  });
  return Object.fromEntries(saved);
}
