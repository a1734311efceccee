import { call } from "../../core/connection.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { Button } from "../../ui/controls.js";
import { ICONS } from "../../ui/icons.js";

/** @import { ImagePart, SlashCommand, TextPart } from "../../core/protocol.js" */

/** The slash commands that plugins have added. */
export function useCommands() {
  return useQuery("command.list", {}, { on: ["plugin."] }).data?.commands ?? [];
}

/**
 * Runs the command that a message names, if any. Returns what is left to send to the agent, and
 * what to show the user.
 * @param {SlashCommand[]} commands
 * @param {string} session_id
 * @param {(TextPart | ImagePart)[]} input
 * @returns {Promise<{input: (TextPart | ImagePart)[] | null, shown: string | null}>}
 */
export async function runCommand(commands, session_id, input) {
  const [first, ...images] = input;
  const typed = first?.type === "text" ? first.text.trim() : "";
  const [, name = "", text = ""] = typed.match(/^\/(\S+)\s*(.*)$/s) ?? [];
  if (!commands.some((command) => command.name === name)) return { input, shown: null };
  const { prompt, text: shown } = await call("command.run", { session_id, name, text });
  return { input: prompt ? [{ type: "text", text: prompt }, ...images] : null, shown };
}

/**
 * The commands that begin with what is typed.
 * @param {{commands: SlashCommand[], text: string, onPick: (text: string) => void}} props
 */
export function CommandHints({ commands, text, onPick }) {
  const fitting = commands.filter(({ name }) => text && `/${name}`.startsWith(text));
  return fitting.map(
    ({ name, summary }) => html`<div class="row command-hint" key=${name}>
      <${Button} onClick=${() => onPick(`/${name} `)}>/${name}<//>
      <span class="grow clip muted">${summary}</span>
    </div>`,
  );
}

/** What a command answered. @param {{text: string, onClose: () => void}} props */
export function CommandOutput({ text, onClose }) {
  return html`<div class="row command-output" role="status">
    <pre class="grow">${text}</pre>
    <${Button} kind="quiet" icon=${ICONS.close} label=${t("Dismiss")} onClick=${onClose} />
  </div>`;
}
