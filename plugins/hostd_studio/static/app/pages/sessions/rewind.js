// With the checkpoints plugin, files go back too. Without it, only the conversation does.

import { useState } from "preact/hooks";
import { call, useHas } from "../../core/connection.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { Button } from "../../ui/controls.js";
import { Dialog } from "../../ui/dialog.js";
import { Diff } from "../../ui/diff.js";
import { bindings, Checkbox } from "../../ui/forms.js";
import { Loaded } from "../../ui/states.js";

/** @import { Json } from "../../core/html.js" */

/** @param {{session_id: string, message: Json, onRewound: () => void}} props */
export function RewindDialog({ session_id, message, onRewound }) {
  const withFiles = useHas()("rewind.apply");
  const [parts, setParts] = useState({ conversation: true, files: true });
  const { flag } = bindings(parts, setParts);
  const point = { session_id, turn_id: message.turn_id };
  const preview = useQuery("rewind.preview", { ...point, ...parts });
  async function rewind() {
    await (withFiles
      ? call("rewind.apply", { ...point, ...parts })
      : call("session.rewind", point));
    if (parts.conversation) onRewound();
  }
  const changes = (/** @type {Json} */ { diff }) =>
    diff
      ? html`<div class="framed"><${Diff} text=${diff} /></div>`
      : html`<p class="muted">${t("No file will change.")}</p>`;
  return html`<${Dialog} title=${t("Go back to before this message?")} verb=${t("Rewind")} onSubmit=${rewind}>
    <blockquote class="clip">${message.text}</blockquote>
    ${
      withFiles
        ? html`
          <${Checkbox} label=${t("The conversation")} ...${flag("conversation")} />
          <${Checkbox} label=${t("The files")} ...${flag("files")} />
          <${Loaded} query=${preview}>${changes}<//>
        `
        : html`<p class="muted">${t("No file will change.")}</p>`
    }
  <//>`;
}

/** @param {{session_id: string, seq: number}} props */
export function UndoRewind({ session_id, seq }) {
  const withFiles = useHas()("rewind.undo");
  const undo = () =>
    withFiles ? call("rewind.undo", { session_id }) : call("session.restore", { session_id, seq });
  return html`<${Button} onClick=${undo}>${t("Undo the rewind")}<//>`;
}
