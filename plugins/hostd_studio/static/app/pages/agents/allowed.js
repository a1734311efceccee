// Which of the tools, or of the MCP servers, an agent may use.

import { useState } from "preact/hooks";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { Button } from "../../ui/controls.js";
import { Checkbox } from "../../ui/forms.js";
import { Badge, Notice } from "../../ui/states.js";

/**
 * @param {object} props
 * @param {string} props.label
 * @param {string[]} props.known
 * @param {boolean} [props.patterns] Whether `*` may stand for any text in a name.
 * @param {string[]} [props.value] Without one, all are allowed.
 * @param {(value?: string[]) => void} props.onChange
 */
export function Allowed({ label, known, patterns, value, onChange }) {
  const chosen = value ?? [];
  const matchesAny = (/** @type {string} */ pattern) => known.some(matcher(pattern));
  const add = (/** @type {string} */ name) => onChange([...new Set([...chosen, name])]);
  const box = (/** @type {string} */ name) => html`<div class="row" key=${name}>
    <${Checkbox} label=${name} checked=${chosen.includes(name)}
      onChange=${(/** @type {boolean} */ on) => (on ? add(name) : onChange(chosen.filter((each) => each !== name)))} />
    ${!matchesAny(name) && html`<${Badge} tone="warn">${t("not found")}<//>`}
  </div>`;
  return html`<fieldset class="group">
    <legend>${label}</legend>
    <${Checkbox} label=${t("Allow all")} checked=${!value}
      onChange=${(/** @type {boolean} */ all) => onChange(all ? undefined : [])} />
    ${value && html`<div class="fields">${[...new Set([...known, ...value])].map(box)}</div>`}
    ${value?.length === 0 && html`<small>${t("None is chosen, so the agent has none.")}</small>`}
    ${value && patterns && html`<${Pattern} accepts=${matchesAny} onAdd=${add} />`}
  </fieldset>`;
}

/** @param {{accepts: (pattern: string) => boolean, onAdd: (pattern: string) => void}} props */
function Pattern({ accepts, onAdd }) {
  const [{ text, refused }, setState] = useState({ text: "", refused: false });
  function add() {
    const accepted = accepts(text.trim());
    if (accepted) onAdd(text.trim());
    setState({ text: accepted ? "" : text, refused: !accepted });
  }
  function addOnEnter(/** @type {KeyboardEvent} */ event) {
    if (event.key !== "Enter") return;
    event.preventDefault();
    add();
  }
  return html`
    <div class="row">
      <input class="mono" aria-label=${t("Pattern")} placeholder="background_*" spellcheck=${false} value=${text}
        onKeyDown=${addOnEnter}
        onInput=${(/** @type {any} */ event) => setState({ text: event.target.value, refused: false })} />
      <${Button} disabled=${!text.trim()} onClick=${add}>${t("Add the pattern")}<//>
    </div>
    ${refused && html`<${Notice} tone="bad">${t("No tool matches that. Tick one above instead.")}<//>`}
  `;
}

/** @param {string} pattern */
function matcher(pattern) {
  const source = pattern
    .replace(/[^\w*?]/g, "\\$&")
    .replace(/\*+/g, ".*")
    .replaceAll("?", ".");
  return (/** @type {string} */ name) => new RegExp(`^${source}$`).test(name);
}
