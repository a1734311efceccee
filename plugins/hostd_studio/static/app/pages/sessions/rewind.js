// With the checkpoints plugin, files go back too. Without it, only the conversation does.

import { useState } from "preact/hooks";
import { call, isKind, useHas } from "../../core/connection.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { useDraft } from "../../core/store.js";
import { Dialog, openDialog } from "../../ui/dialog.js";
import { bindings, Checkbox } from "../../ui/forms.js";
import { Loaded } from "../../ui/states.js";
import { FileChanges, isEmpty } from "./changes.js";

/** @import { Json } from "../../core/html.js" */
/** @import { HistoryChange, RewindChanges } from "../../core/protocol.js" */
/** @import { Query } from "../../core/query.js" */

/** @param {{session_id: string, message: Json, onRewound: (outcome: RewindChanges | HistoryChange) => void}} props */
export function RewindDialog({ session_id, message, onRewound }) {
  const withFiles = useHas()("rewind.apply");
  const [parts, setParts] = useState({ conversation: true, files: true });
  const { flag } = bindings(parts, setParts);
  const point = { session_id, turn_id: message.turn_id };
  const preview = usePreview(useQuery("rewind.preview", { ...point, ...parts }, { exact: true }));
  async function rewind() {
    const outcome = withFiles
      ? preview.confirm((shown) => call("rewind.apply", { ...point, ...parts, ...shown }))
      : call("session.rewind", point);
    onRewound(await outcome);
  }
  return html`<${Dialog} title=${t("Go back to before this message?")} verb=${t("Rewind")} onSubmit=${rewind}>
    <blockquote class="clip">${message.text}</blockquote>
    ${
      withFiles
        ? html`
          <${Checkbox} label=${t("The conversation")} ...${flag("conversation")} />
          <${Checkbox} label=${t("The files")} ...${flag("files")} />
          ${preview.view}
        `
        : html`<p class="muted">${t("No file will change.")}</p>`
    }
  <//>`;
}

/** @param {{params: {session_id: string, steps: number}, onUndone: () => void}} props */
function UndoDialog({ params, onUndone }) {
  const preview = usePreview(useQuery("rewind.preview_undo", params));
  async function undo() {
    await preview.confirm((shown) => call("rewind.undo", { ...params, ...shown }));
    onUndone();
  }
  return html`<${Dialog} title=${t("Undo the rewind")} verb=${t("Undo the rewind")} onSubmit=${undo}>
    ${preview.view}
  <//>`;
}

/**
 * Shows a preview, and confirms exactly that. One that is out of date is loaded again.
 * @param {Query<RewindChanges>} query
 */
function usePreview(query) {
  const [overwrite, setOverwrite] = useState(/** @type {string[]} */ ([]));
  /** @param {(shown: {revision: string, overwrite: string[]}) => Promise<RewindChanges>} apply */
  async function confirm(apply) {
    if (!query.data) throw query.error ?? new Error(t("Wait for the preview."));
    try {
      return await apply({ revision: query.data.revision, overwrite });
    } catch (error) {
      if (isKind(error, "conflict")) query.reload();
      throw error;
    }
  }
  const changes = (/** @type {RewindChanges} */ found) =>
    isEmpty(found)
      ? html`<p class="muted">${t("No file will change.")}</p>`
      : html`<${FileChanges} changes=${found} overwrite=${overwrite} setOverwrite=${setOverwrite} />`;
  return { confirm, view: html`<${Loaded} query=${query}>${changes}<//>` };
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
    const params = { session_id, steps };
    const preview = withFiles && (await call("rewind.preview_undo", params));
    if (preview && preview.conflicts.length + preview.not_covered.length > 0) {
      return openDialog(html`<${UndoDialog} params=${params} onUndone=${() => setNoted(null)} />`);
    }
    await (preview
      ? call("rewind.undo", { ...params, revision: preview.revision })
      : call("session.restore", { session_id, seq }));
    setNoted(null);
  }
  return { steps, run, noteFilesRewound: () => setNoted({ seq, count: ofFiles + 1 }) };
}
