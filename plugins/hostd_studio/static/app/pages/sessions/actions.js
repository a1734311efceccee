// A session's menu, and the dialogs that it opens.

import { useState } from "preact/hooks";
import { call } from "../../core/connection.js";
import { saveFile } from "../../core/export.js";
import { absolute } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { go } from "../../core/router.js";
import { forgetDraft } from "../../core/store.js";
import { FolderInput, useFolders } from "../../ui/choices.js";
import { Button, Menu, Select } from "../../ui/controls.js";
import { confirmFirst, Dialog, openDialog } from "../../ui/dialog.js";
import { bindings, Field } from "../../ui/forms.js";
import { toast } from "../../ui/toasts.js";

/** @import { Session, SessionExport } from "../../core/protocol.js" */

/** @param {{session: Session}} props */
export function Actions({ session: { session_id, title } }) {
  const fork = async () =>
    go(["sessions", (await call("session.fork", { session_id })).session_id]);
  /** @type {[string, () => unknown][]} */
  const actions = [
    [
      t("Rename"),
      () => openDialog(html`<${RenameDialog} session_id=${session_id} title=${title} />`),
    ],
    [t("Review changes"), () => openDialog(html`<${ReviewDialog} session_id=${session_id} />`)],
    [t("Fork"), fork],
    [t("Change folder"), () => changeFolder(session_id)],
    [t("Compact"), () => compact(session_id)],
    [t("Export as Markdown"), () => download(session_id)],
    [t("Audit record"), () => go(["audit", "records"], { session_id })],
    [t("Delete"), () => remove(session_id)],
  ];
  return html`<${Menu} label=${t("More")}>
    ${actions.map(([name, run]) => html`<${Button} kind="quiet" onClick=${run}>${name}<//>`)}
  <//>`;
}

/** @param {string} session_id */
export function changeFolder(session_id) {
  openDialog(html`<${FolderDialog} session_id=${session_id} />`);
}

/** @param {{session_id: string}} props */
function FolderDialog({ session_id }) {
  const [values, setValues] = useState({ cwd: "" });
  const move = () => call("session.update", { session_id, cwd: absolute(values.cwd) });
  return html`<${Dialog} title=${t("Change folder")} verb=${t("Save")} onSubmit=${move}>
    <${Field} label=${t("Folder")}>
      <${FolderInput} required folders=${useFolders()} ...${bindings(values, setValues).text("cwd")} />
    <//>
  <//>`;
}

/** @param {{session_id: string, title: string | null}} props */
function RenameDialog({ session_id, title }) {
  const [values, setValues] = useState({ title: title ?? "" });
  const rename = () => call("session.update", { session_id, ...values });
  return html`<${Dialog} title=${t("Rename")} verb=${t("Save")} onSubmit=${rename}>
    <${Field} label=${t("Title")}>
      <input required pattern=".*\\S.*" maxlength="80" ...${bindings(values, setValues).text("title")} />
    <//>
  <//>`;
}

/** @param {{session_id: string}} props */
function ReviewDialog({ session_id }) {
  const [values, setValues] = useState({ target: "uncommitted", name: "", instructions: "" });
  const { text, choice } = bindings(values, setValues);
  const { target, name, instructions } = values;
  const targets = [
    ["uncommitted", t("Uncommitted changes")],
    ["base", t("Changes since a branch")],
    ["commit", t("One commit")],
  ];
  const named = target !== "uncommitted";
  async function start() {
    await call("review.start", { session_id, instructions, [target]: named ? name.trim() : true });
    go(["sessions", session_id]);
  }
  return html`<${Dialog} title=${t("Review changes")} verb=${t("Review")} onSubmit=${start}>
    <p class="muted">${t("A reviewer that can only read looks for faults. Its findings join the chat.")}</p>
    <${Field} label=${t("What to review")}><${Select} options=${targets} ...${choice("target")} /><//>
    ${
      named &&
      html`<${Field} label=${target === "base" ? t("Branch") : t("Commit")}>
        <input required class="mono" ...${text("name")} />
      <//>`
    }
    <${Field} label=${t("Instructions")}><textarea rows="2" ...${text("instructions")} /><//>
  <//>`;
}

/** @param {string} session_id */
function compact(session_id) {
  async function run() {
    toast(t("Summarising the history"));
    const { compacted } = await call("session.compact", { session_id });
    if (!compacted) toast(t("There is nothing to compact."));
  }
  confirmFirst({
    title: t("Compact this session?"),
    text: t(
      "From now on the model sees a summary in place of the history. The chat keeps all of it.",
    ),
    verb: t("Compact"),
    onSubmit: () => void run().catch(toast), // it can take minutes
  });
}

/** @param {string} session_id */
async function download(session_id) {
  const parts = [];
  for (let after = /** @type {number | null} */ (0); after !== null; ) {
    /** @type {SessionExport} */
    const page = await call("session.export", { session_id, after, embed_images: true });
    parts.push(page.markdown);
    after = page.next;
  }
  saveFile(`${session_id}.md`, "text/markdown", parts);
}

/** @param {string} session_id */
function remove(session_id) {
  async function run() {
    await call("session.delete", { session_id });
    forgetDraft(`session.${session_id}`);
    forgetDraft(`session.${session_id}.attempt`);
    go(["sessions"]);
  }
  confirmFirst({
    title: t("Delete this session?"),
    text: t(
      "Its turn and commands stop, and its history and checkpoints are removed for good. Your files and the audit record stay.",
    ),
    verb: t("Delete"),
    onSubmit: run,
  });
}
