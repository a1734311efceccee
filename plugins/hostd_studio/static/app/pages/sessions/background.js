import { useEffect, useState } from "preact/hooks";
import { call } from "../../core/connection.js";
import { visible } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { Button } from "../../ui/controls.js";
import { confirmFirst } from "../../ui/dialog.js";

/** @import { BackgroundCommand } from "../../core/protocol.js" */

/** While there are commands: no event tells that one has opened a port, or has ended. */
const POLL_MS = 2000;

/**
 * The commands that a session has left running, with links to their ports.
 * @param {{session_id: string, lastCall: number}} props
 */
export function BackgroundCommands({ session_id, lastCall }) {
  const [polling, setPolling] = useState(false);
  const refresh = { on: ["turn."], after: lastCall, everyMs: polling ? POLL_MS : 0 };
  const { data, reload } = useQuery("background.list", { session_id }, refresh);
  useEffect(() => setPolling(Boolean(data?.commands.length)), [data]);
  if (!data?.commands.length) return null;
  const stop = (/** @type {BackgroundCommand} */ { session_id, id, command }) =>
    confirmFirst({
      title: t("Stop this command?"),
      text: visible(command),
      verb: t("Stop"),
      onSubmit: () => call("background.stop", { session_id, id }).then(reload),
    });
  return html`<ul class="background" aria-label=${t("Running commands")}>
    ${data.commands.map(
      (each) => html`<li class="row" key=${each.id}>
        <span class="dot good" /><code class="grow clip">${visible(each.command)}</code>
        ${each.ports.map(
          (port) =>
            html`<a href="http://127.0.0.1:${port}/" target="_blank" rel="noreferrer">127.0.0.1:${port}</a>`,
        )}
        <${Button} kind="quiet" onClick=${() => stop(each)}>${t("Stop")}<//>
      </li>`,
    )}
  </ul>`;
}
