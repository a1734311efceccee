import { call } from "../../core/connection.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { Button } from "../../ui/controls.js";
import { ICONS } from "../../ui/icons.js";

/** @import { SlashCommand } from "../../core/protocol.js" */
/** @import { Input } from "./sending.js" */

/** The slash commands. A session also has its folder's prompts and skills. @param {string} [session_id] */
export function useCommands(session_id) {
  const on = ["plugin.", "session.updated"];
  return useQuery("command.list", { session_id }, { on }).data?.commands ?? [];
}

/** The commands that begin with what is typed. @param {SlashCommand[]} commands @param {string} text */
export function completions(commands, text) {
  return commands.filter(({ name }) => text && `/${name}`.startsWith(text));
}

/**
 * Runs the command that a message begins with, if any. A path such as `/etc/hosts` is none.
 * Returns what is left to send to the agent, and what to show the user.
 * @param {string} session_id
 * @param {Input} input
 * @returns {Promise<{input: Input | null, shown: string | null}>}
 */
export async function runCommand(session_id, input) {
  const [first, ...images] = input;
  const typed = first?.type === "text" ? first.text : "";
  const [, name, text = ""] = typed.match(/^\/([^\s/]+)(?:\s+(.*))?$/s) ?? [];
  if (!name) return { input, shown: null };
  const { prompt, text: shown } = await call("command.run", { session_id, name, text });
  return { input: prompt ? [{ type: "text", text: prompt }, ...images] : null, shown };
}

/** @param {{commands: SlashCommand[], onPick: (name: string) => void}} props */
export function CommandHints({ commands, onPick }) {
  if (!commands.length) return null;
  return html`<div class="command-hints" role="group" aria-label=${t("Commands")}>
    ${commands.map(
      (
        command,
      ) => html`<button type="button" class="row" key=${command.name} onClick=${() => onPick(command.name)}>
        <code>/${command.name}</code><small class="grow clip">${summaryOf(command)}</small>
      </button>`,
    )}
  </div>`;
}

/** The Host's own commands are described in the user's language. @param {SlashCommand} command */
function summaryOf({ name, summary, owner }) {
  const own = {
    init: t("Have an AGENTS.md written"),
    plan: t("Plan before changing anything: /plan [TASK|accept|off]"),
    rename: t("Give this session a title: /rename TITLE"),
    review: t("Find faults: /review [against BRANCH|commit ID]"),
  }[name];
  return (owner === "host" && own) || summary;
}

/** What a command answered. @param {{text: string, onClose: () => void}} props */
export function CommandOutput({ text, onClose }) {
  return html`<div class="row command-output" role="status">
    <pre class="grow" tabindex="0">${text}</pre>
    <${Button} kind="quiet" icon=${ICONS.close} label=${t("Dismiss")} onClick=${onClose} />
  </div>`;
}
