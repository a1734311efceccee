// With the checkpoints plugin, files go back too. Without it, only the conversation does.

import { useState } from "preact/hooks";
import { call, isKind, useHas } from "../../core/connection.js";
import { moment } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { Select } from "../../ui/controls.js";
import { Dialog, openDialog } from "../../ui/dialog.js";
import { bindings, Checkbox, Field } from "../../ui/forms.js";
import { Loaded } from "../../ui/states.js";
import { FileChanges, isEmpty } from "./changes.js";

/** @import { Json } from "../../core/html.js" */
/** @import { PastRewind, RewindChanges } from "../../core/protocol.js" */
/** @import { Query } from "../../core/query.js" */
/** @import { Transcript } from "./transcript.js" */

/** Between turns: a rewind of only the files logs no event, and another client may make one. */
const POLL_MS = 5000;

/** @param {{session_id: string, message: Json, onRewound: (conversation: boolean) => void}} props */
export function RewindDialog({ session_id, message, onRewound }) {
  const withFiles = useHas()("rewind.apply");
  const [parts, setParts] = useState({ conversation: true, files: true });
  const { flag } = bindings(parts, setParts);
  const point = { session_id, turn_id: message.turn_id };
  const preview = usePreview(useQuery("rewind.preview", { ...point, ...parts }, { exact: true }));
  async function rewind() {
    await (withFiles
      ? preview.confirm((shown) => call("rewind.apply", { ...point, ...parts, ...shown }))
      : call("session.rewind", point));
    onRewound(parts.conversation);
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

/** @param {{session_id: string, rewinds: PastRewind[], onUndone: () => void}} props */
function UndoDialog({ session_id, rewinds, onUndone }) {
  const [rewind_id, choose] = useState(rewinds[rewinds.length - 1].rewind_id);
  const params = { session_id, rewind_id };
  const preview = usePreview(useQuery("rewind.preview_undo", params, { exact: true }));
  const undo = () =>
    preview.confirm((shown) => call("rewind.undo", { ...params, ...shown })).finally(onUndone);
  const undone = rewinds.slice(rewinds.findIndex((each) => each.rewind_id === rewind_id));
  const options = rewinds.map(({ rewind_id, time }, index) => [
    rewind_id,
    t("Rewind {number}, {time}", { number: index + 1, time: moment(time) }),
  ]);
  return html`<${Dialog} title=${t("Undo the rewind")} verb=${t("Undo the rewind")} onSubmit=${undo}>
    <${Field} label=${t("Go back to before")}>
      <${Select} options=${options} value=${rewind_id} onChange=${choose} />
    <//>
    ${undone.some((each) => each.conversation) && html`<p>${t("The rewound turns return to the conversation.")}</p>`}
    ${preview.view}
  <//>`;
}

/** Without checkpoints, only the conversation was rewound. @param {{session_id: string, seq: number}} point */
function RestoreDialog({ session_id, seq }) {
  const restore = () => call("session.restore", { session_id, seq });
  return html`<${Dialog} title=${t("Undo the rewind")} verb=${t("Undo the rewind")} onSubmit=${restore}>
    <p>${t("The rewound turns return to the conversation.")}</p>
    <p class="muted">${t("No file will change.")}</p>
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
  const changes = (/** @type {RewindChanges} */ found) => html`
    ${found.turns > 0 && html`<p>${t("Turns that leave the conversation: {count}", { count: found.turns })}</p>`}
    ${
      isEmpty(found)
        ? html`<p class="muted">${t("No file will change.")}</p>`
        : html`<${FileChanges} changes=${found} overwrite=${overwrite} setOverwrite=${setOverwrite} />`
    }
  `;
  return { confirm, view: html`<${Loaded} query=${query}>${changes}<//>` };
}

/**
 * `open` is there while the Host has a rewind to undo. Those from before the last turn do not
 * count, since undoing one would take that turn out of the conversation.
 * @param {string} session_id
 * @param {Transcript} transcript
 */
export function useUndo(session_id, transcript) {
  const withFiles = useHas()("rewind.list");
  const last = transcript.items.at(-1);
  const rewindable = transcript.turns.size > 0 && !transcript.running;
  const refresh = rewindable ? { after: last, everyMs: POLL_MS } : {};
  const { data, reload } = useQuery("rewind.list", { session_id }, refresh);
  const rewinds = data?.rewinds.filter(({ time }) => Date.parse(time) > transcript.lastStart) ?? [];
  const dialog = withFiles
    ? rewinds.length > 0 &&
      html`<${UndoDialog} session_id=${session_id} rewinds=${rewinds} onUndone=${reload} />`
    : last?.reason === "rewind" &&
      html`<${RestoreDialog} session_id=${session_id} seq=${last.seq} />`;
  return { open: dialog && (() => openDialog(dialog)), reload };
}
