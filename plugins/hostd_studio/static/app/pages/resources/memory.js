import { useState } from "preact/hooks";
import { call } from "../../core/connection.js";
import { tilde } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { link } from "../../core/router.js";
import { Button } from "../../ui/controls.js";
import { saveMerged } from "../../ui/editor.js";
import { asLines, asTyped, FileEditor } from "../../ui/file-editor.js";
import { ICONS } from "../../ui/icons.js";
import { Section } from "../../ui/layout.js";
import { Loaded, Notice } from "../../ui/states.js";

/** @import { MemoryFact, MemoryFile } from "../../core/protocol.js" */
/** @typedef {{fact: MemoryFact, undo: import("../../ui/editor.js").Draft}} Forgotten */

const read = () => call("memory.get");
const write = (/** @type {{text: string, revision: string}} */ changed) =>
  call("memory.set", changed);

export function Memory() {
  const memory = useQuery("memory.get", {}, { everyMs: 5000 });
  const [forgotten, setForgotten] = useState(/** @type {Forgotten[]} */ ([]));

  /** @param {MemoryFact} fact */
  async function forget(fact) {
    const { text, revision, facts } = await read();
    if (!facts.some(({ id }) => id === fact.id)) {
      memory.reload();
      throw new Error(t("That fact has changed or is gone. The list is current again."));
    }
    const after = await call("memory.forget", { ids: [fact.id], revision }).finally(memory.reload);
    const undo = { base: asTyped(after.text), value: asTyped(text) };
    setForgotten((earlier) => [...earlier, { fact, undo }]);
  }

  /** @param {Forgotten} gone */
  async function bringBack(gone) {
    await saveMerged(gone.undo, asLines(read, write), () => () => "both");
    setForgotten((all) => all.filter((each) => each !== gone));
    memory.reload();
  }

  /** @param {MemoryFact} fact */
  const row = (fact) => html`<div class="row" key=${fact.id}>
    <div class="grow">
      <p>${fact.heading && html`<strong>${fact.heading}: </strong>`}${fact.text}</p>
      <small class="row">
        <span class="clip">${fact.project ? tilde(fact.project) : t("All projects")}</span>
        ${fact.session_id && html`<a href=${link(["sessions", fact.session_id])}>${t("Source")}</a>`}
      </small>
    </div>
    <${Button} kind="quiet" icon=${ICONS.trash} label=${t("Forget")} onClick=${() => forget(fact)} />
  </div>`;
  const undoable = (/** @type {Forgotten} */ gone) =>
    html`<${Notice} key=${gone} tone="good" action=${html`<${Button} onClick=${() => bringBack(gone)}>${t("Undo")}<//>`}>
      <span>${t("Forgotten: {fact}", { fact: gone.fact.text })}</span>
    <//>`;
  const view = (/** @type {MemoryFile} */ file) => html`
    <${Section} title=${t("Facts")} about=${t("What the agents remember from one session to the next.")}>
      <div class="list">
        ${file.facts.length ? file.facts.map(row) : html`<p class="muted">${t("Nothing is remembered yet.")}</p>`}
      </div>
      ${forgotten.length > 0 && html`<div class="stack undoable">${forgotten.map(undoable)}</div>`}
    <//>
    <${Section} title=${t("The file")}>
      <${FileEditor} id="memory" file=${file} read=${read} write=${write} label="MEMORY.md"
        onSaved=${memory.reload} example=${t("- I prefer small commits.")} />
    <//>
  `;
  return html`<${Loaded} query=${memory}>${view}<//>`;
}
