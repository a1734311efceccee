import { useState } from "preact/hooks";
import { call, isKind } from "../../core/connection.js";
import { absolute, tilde } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { go, link } from "../../core/router.js";
import { useDraft } from "../../core/store.js";
import { ChoiceFields, FolderInput, useAgents, useFolders } from "../../ui/choices.js";
import { Select } from "../../ui/controls.js";
import { bindings, Field } from "../../ui/forms.js";
import { BackLink } from "../../ui/layout.js";
import { Notice } from "../../ui/states.js";
import { Composer } from "./composer.js";

/** @import { Json } from "../../core/html.js" */
/** @import { ImagePart, TextPart } from "../../core/protocol.js" */

/** The first message of a session, and where it is to run. @param {{query: URLSearchParams}} props */
export function Start({ query }) {
  const folders = useFolders();
  const model = useQuery("model.describe", {}, { on: ["config.", "credentials.", "plugin."] });
  const [text, setText] = useDraft("new-session", "");
  const [chosen, setChosen] = useState(/** @type {Json} */ ({ agent: query.get("agent") }));
  /** @type {Json} */
  const settings = { ...chosen, cwd: chosen.cwd ?? tilde(query.get("cwd") ?? folders[0] ?? "") };
  const { text: field, choice } = bindings(settings, setChosen);

  async function start(/** @type {(TextPart | ImagePart)[]} */ input) {
    if (!settings.cwd.trim()) {
      throw new Error(t("Say which folder the agent should work in."));
    }
    const given = Object.fromEntries(Object.entries(settings).filter(([, value]) => value));
    const { session_id } = await call("session.create", { ...given, cwd: absolute(settings.cwd) });
    await call("turn.start", { session_id, input }).catch((error) => {
      // Else each refused try would leave an empty session. After a drop, the turn may be running.
      if (!isKind(error, "disconnected")) call("session.delete", { session_id }).catch(() => {});
      throw error;
    });
    go(["sessions", session_id]);
  }

  const consent = model.data?.consent;
  const warning =
    model.error?.message ?? (consent && `${consent} ${t("Sending a message says yes.")}`);
  return html`<div class="scroller">
    <div class="start stack loose">
      <header class="row">
        <${BackLink} href=${link(["sessions"])} />
        <h1 class="grow">${t("What should the agent do?")}</h1>
      </header>
      <${Composer} text=${text} setText=${setText} onSend=${start}
        placeholder=${t("Describe a task, or ask a question")}>
        <small class="clip">${!settings.agent && model.data?.model}</small>
      <//>
      ${
        warning &&
        html`<${Notice} action=${html`<a href=${link(["settings"])}>${t("Settings")}</a>`}>${warning}<//>`
      }
      <${Field} label=${t("Folder")}>
        <${FolderInput} folders=${folders} ...${field("cwd")} />
      <//>
      <div class="columns">
        <${Field} label=${t("Agent")}>
          <${Select} options=${[["", t("No agent")], ...useAgents()]} ...${choice("agent")} />
        <//>
        <${ChoiceFields} choice=${choice} />
      </div>
    </div>
  </div>`;
}
