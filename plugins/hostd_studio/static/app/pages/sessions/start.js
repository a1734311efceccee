import { call, isKind } from "../../core/connection.js";
import { absolute, tilde } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { same } from "../../core/merge.js";
import { useQuery } from "../../core/query.js";
import { go, link } from "../../core/router.js";
import { useAtRisk, useUnsaved } from "../../core/store.js";
import { ChoiceFields, FolderInput, ModelInput, useAgents, useFolders } from "../../ui/choices.js";
import { Select } from "../../ui/controls.js";
import { bindings, Field } from "../../ui/forms.js";
import { BackLink } from "../../ui/layout.js";
import { explained, Notice } from "../../ui/states.js";
import { toast } from "../../ui/toasts.js";
import { runCommand, useCommands } from "./commands.js";
import { Composer, useMessageDraft } from "./composer.js";
import { ModeSelect } from "./options.js";
import { sendMessage } from "./sending.js";

/** @import { Json } from "../../core/html.js" */

/** The first message of a session, and where it is to run. @param {{query: URLSearchParams}} props */
export function Start({ query }) {
  const folders = useFolders();
  const model = useQuery("model.describe", {}, { on: ["config.", "credentials.", "plugin."] });
  const draft = useMessageDraft("new-session");
  const commands = useCommands();
  const [chosen, change] = useUnsaved(
    `start.${query.get("agent")}.${query.get("cwd")}`,
    /** @type {Json} */ ({ agent: query.get("agent") }),
  );
  // Else a reload would keep the message, but not the folder and limits that were chosen for it.
  useAtRisk(Boolean(draft.text) && !same(chosen, { agent: query.get("agent") }));
  /** @type {Json} */
  const settings = { ...chosen, cwd: chosen.cwd ?? tilde(query.get("cwd") ?? folders[0] ?? "") };
  const { text: field, choice } = bindings(settings, (values) => change(() => values));

  async function start(/** @type {import("./sending.js").Input} */ typed) {
    if (!settings.cwd.trim()) {
      throw new Error(t("Say which folder the agent should work in."));
    }
    const given = Object.fromEntries(Object.entries(settings).filter(([, value]) => value));
    const target = { steers: false, settings: JSON.stringify(given) };
    const earlier = draft.attempt.value;
    const again = earlier?.settings === target.settings;
    const { session_id } = again
      ? earlier
      : await call("session.create", { ...given, cwd: absolute(settings.cwd) });
    try {
      const { input, shown } = await runCommand(session_id, typed);
      if (input) await sendMessage({ ...target, session_id }, input, draft.attempt);
      if (shown) toast(shown);
      change(() => ({ agent: query.get("agent") }));
      go(["sessions", session_id]);
      return Boolean(input);
    } catch (error) {
      // Else each refused try would leave an empty session. After a drop, the turn may be running.
      if (isKind(error, "disconnected")) throw error;
      draft.attempt.set(null);
      if (!again) call("session.delete", { session_id }).catch(() => {});
      throw error;
    }
  }

  const consent = model.data?.consent;
  const usesDefault = !settings.model && !settings.agent;
  const warning = model.error
    ? explained(model.error)
    : consent && `${consent} ${t("Sending a message says yes.")}`;
  return html`<div class="scroller">
    <div class="start stack loose">
      <header class="row">
        <${BackLink} href=${link(["sessions"])} />
        <h1 class="grow">${t("What should the agent do?")}</h1>
      </header>
      <${Composer} draft=${draft} commands=${commands} onSend=${start}
        placeholder=${t("Describe a task, or ask a question")}>
        <${ModeSelect} ...${choice("mode")} />
        <${ModelInput} aria-label=${t("Model")} ...${field("model")}
          placeholder=${(usesDefault && model.data?.model) || t("Default model")} />
      <//>
      ${
        warning &&
        !settings.model &&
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
