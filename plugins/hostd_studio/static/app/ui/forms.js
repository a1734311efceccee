import { useState } from "preact/hooks";
import { html } from "../core/html.js";
import { Failure } from "./states.js";

/** @import { Children, Json } from "../core/html.js" */

/**
 * If `onSubmit` fails, the form shows why and keeps what was typed.
 * @param {{onSubmit: () => unknown, actions: Children, children: Children}} props
 */
export function Form({ onSubmit, actions, children }) {
  const [{ busy, error }, setState] = useState(/** @type {{busy?: true, error?: any}} */ ({}));
  async function submit(/** @type {SubmitEvent} */ event) {
    event.preventDefault();
    if (busy) return;
    setState({ busy: true });
    try {
      await onSubmit();
      setState({});
    } catch (error) {
      setState({ error });
    }
  }
  return html`<form class="stack" aria-busy=${busy} onSubmit=${submit}>
    ${children}
    ${error && html`<${Failure} error=${error} />`}
    <div class="row wrap">${actions}</div>
  </form>`;
}

/** @param {{label: string, hint?: string, children: Children}} props */
export function Field({ label, hint, children }) {
  return html`<div class="field">
    <label><span>${label}</span>${children}</label>
    ${hint && html`<small>${hint}</small>`}
  </div>`;
}

/** @param {{label: string, checked: boolean, onChange: (checked: boolean) => void}} props */
export function Checkbox({ label, checked, onChange }) {
  const change = (/** @type {any} */ event) => onChange(event.target.checked);
  return html`<label class="row">
    <input type="checkbox" checked=${checked} onChange=${change} />${label}
  </label>`;
}

/**
 * Ties controls to the members of `values`: `<input ...${text("name")} />`.
 * @template {Json} T
 * @param {T} values
 * @param {(values: T) => void} setValues
 * @param {Json} [saved] Shown for the members that `values` lacks.
 */
export function bindings(values, setValues, saved = {}) {
  const shown = { ...saved, ...values };
  const setter = (/** @type {keyof T} */ name) => (/** @type {unknown} */ value) =>
    setValues({ ...values, [name]: value });
  return {
    text: (/** @type {keyof T} */ name) => ({
      value: shown[name] ?? "",
      spellcheck: false,
      onInput: (/** @type {any} */ event) => setter(name)(event.target.value),
    }),
    choice: (/** @type {keyof T} */ name) => ({ value: shown[name], onChange: setter(name) }),
    flag: (/** @type {keyof T} */ name) => ({ checked: shown[name], onChange: setter(name) }),
  };
}
