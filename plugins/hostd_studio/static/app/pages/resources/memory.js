import { call } from "../../core/connection.js";
import { tilde } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { link } from "../../core/router.js";
import { Button } from "../../ui/controls.js";
import { FileEditor } from "../../ui/file-editor.js";
import { ICONS } from "../../ui/icons.js";
import { Section } from "../../ui/layout.js";
import { Loaded } from "../../ui/states.js";

/** @import { MemoryFact, MemoryFile } from "../../core/protocol.js" */

export function Memory() {
  const memory = useQuery("memory.get", {}, { everyMs: 5000 });
  const fact = (
    /** @type {MemoryFact} */ { id, text, heading, project, session_id },
  ) => html`<div class="row" key=${id}>
    <div class="grow">
      <p>${heading && html`<strong>${heading}: </strong>`}${text}</p>
      <small class="row">
        <span class="clip">${project ? tilde(project) : t("All projects")}</span>
        ${session_id && html`<a href=${link(["sessions", session_id])}>${t("Source")}</a>`}
      </small>
    </div>
    <${Button} kind="quiet" icon=${ICONS.trash} label=${t("Forget")}
      onClick=${() => call("memory.forget", { ids: [id] }).then(memory.reload)} />
  </div>`;
  const view = (/** @type {MemoryFile} */ file) => html`
    <${Section} title=${t("Facts")} about=${t("What the agents remember from one session to the next.")}>
      <div class="list">
        ${file.facts.length ? file.facts.map(fact) : html`<p class="muted">${t("Nothing is remembered yet.")}</p>`}
      </div>
    <//>
    <${Section} title=${t("The file")}>
      <${FileEditor} id="memory" file=${file} read=${() => call("memory.get")}
        write=${(/** @type {any} */ changed) => call("memory.set", changed)} label="MEMORY.md" onSaved=${memory.reload}
        example=${t("- I prefer small commits.")} />
    <//>
  `;
  return html`<${Loaded} query=${memory}>${view}<//>`;
}
