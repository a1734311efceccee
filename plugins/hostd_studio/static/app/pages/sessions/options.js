import { useState } from "preact/hooks";
import { call } from "../../core/connection.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { approvalPolicies, ModelInput, sandboxModes, useRuntimes } from "../../ui/choices.js";
import { Select } from "../../ui/controls.js";
import { toast } from "../../ui/toasts.js";

/** @import { Json } from "../../core/html.js" */
/** @import { Session } from "../../core/protocol.js" */

/** @param {{value?: string | null, onChange: (mode: string) => unknown}} props */
export function ModeSelect({ value, onChange }) {
  const modes = [
    ["default", t("Act")],
    ["plan", t("Plan first")],
  ];
  return html`<${Select} label=${t("Mode")} options=${modes} value=${value ?? "default"} onChange=${onChange} />`;
}

/** A session's settings, which hold from its next turn on. @param {{session: Session}} props */
export function Options({ session }) {
  const { session_id } = session;
  // A choice shows only until the Host has answered, so that a refused one does not stay.
  const [chosen, setChosen] = useState(
    /** @type {{values: Json, over?: Session}} */ ({ values: {} }),
  );
  const [typedModel, setTypedModel] = useState(/** @type {string | null} */ (null));
  /** @type {Json} */
  const shown = { ...session, ...(chosen.over === session && chosen.values) };
  async function update(/** @type {Json} */ change) {
    setChosen({ values: { ...shown, ...change }, over: session });
    try {
      setChosen({ values: await call("session.update", { session_id, ...change }), over: session });
    } catch (error) {
      setChosen({ values: shown, over: session });
      toast(error);
    }
  }
  const choice = (/** @type {string} */ name) => ({
    value: shown[name],
    onChange: (/** @type {string} */ value) => update({ [name]: value }),
  });
  function changeModel(/** @type {any} */ event) {
    setTypedModel(null);
    update({ model: event.target.value.trim() });
  }
  return html`
    <${ModeSelect} ...${choice("mode")} />
    <${ModelInput} aria-label=${t("Model")} placeholder=${t("Default model")} sessionId=${session_id}
      value=${typedModel ?? shown.model ?? ""} onChange=${changeModel} onBlur=${() => setTypedModel(null)}
      onInput=${(/** @type {any} */ event) => setTypedModel(event.target.value)} />
    <${Select} label=${t("Approvals")} options=${approvalPolicies()} ...${choice("approval_policy")} />
    ${
      shown.mode !== "plan" && // plan mode is read-only, whatever is chosen
      html`<${Select} label=${t("Sandbox")} options=${sandboxModes()} ...${choice("sandbox_mode")} />`
    }
    <${Select} label=${t("Runtime")} options=${useRuntimes()} ...${choice("runtime")} />
  `;
}
