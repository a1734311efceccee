// With the checkpoints plugin, files go back too. Without it, only the conversation does.

import { useState } from "preact/hooks";
import { call, useHas } from "../../core/connection.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { useDraft } from "../../core/store.js";
import { Dialog } from "../../ui/dialog.js";
import { bindings, Checkbox } from "../../ui/forms.js";
import { Loaded } from "../../ui/states.js";
import { FileChanges } from "./changes.js";

/** @import { Json } from "../../core/html.js" */
/** @import { HistoryChange, RewindChanges } from "../../core/protocol.js" */

/** @param {{session_id: string, message: Json, onRewound: (outcome: RewindChanges | HistoryChange) => void}} props */
export function RewindDialog({ session_id, message, onRewound }) {
  const withFiles = useHas()("rewind.apply");
  const [parts, setParts] = useState({ conversation: true, files: true });
  const { flag } = bindings(parts, setParts);
  const point = { session_id, turn_id: message.turn_id };
  const preview = useQuery("rewind.preview", { ...point, ...parts });
  async function rewind() {
    const outcome = withFiles
      ? call("rewind.apply", { ...point, ...parts })
      : call("session.rewind", point);
    onRewound(await outcome);
  }
  const changes = (/** @type {RewindChanges} */ { files, diff }) =>
    files.length
      ? html`<${FileChanges} files=${files} diff=${diff} />`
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

/**
 * Takes back the rewinds since the last turn's end or the conversation's last rewind. One of only
 * the files leaves no event, so those are counted here.
 * @param {string} session_id
 * @param {Json} [last] The conversation's last item.
 */
export function useUndo(session_id, last) {
  const withFiles = useHas()("rewind.undo");
  const [noted, setNoted] = useDraft(`rewinds.${session_id}`, /** @type {Json | null} */ (null));
  const seq = last?.seq;
  const ofFiles = noted && noted.seq === seq ? noted.count : 0;
  const steps = ofFiles + Number(last?.reason === "rewind");
  async function run() {
    await (withFiles
      ? call("rewind.undo", { session_id, steps })
      : call("session.restore", { session_id, seq }));
    setNoted(null);
  }
  return { steps, run, noteFilesRewound: () => setNoted({ seq, count: ofFiles + 1 }) };
}
