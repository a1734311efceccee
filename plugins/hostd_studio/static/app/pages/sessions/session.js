import { useState } from "preact/hooks";
import { call, useHas } from "../../core/connection.js";
import { absolute, tilde } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { go, link } from "../../core/router.js";
import { FolderInput, useFolders } from "../../ui/choices.js";
import { Button, Menu } from "../../ui/controls.js";
import { confirmFirst, Dialog, openDialog } from "../../ui/dialog.js";
import { bindings, Field } from "../../ui/forms.js";
import { ICONS } from "../../ui/icons.js";
import { BackLink, Tabbed } from "../../ui/layout.js";
import { Badge, Empty, Loaded, Notice, Spinner } from "../../ui/states.js";
import { toast } from "../../ui/toasts.js";
import { FileChanges, isEmpty } from "./changes.js";
import { Chat } from "./chat.js";
import { useTranscript } from "./subscription.js";
import { Timeline } from "./timeline.js";

/** @import { FileChanges as Changes } from "../../core/protocol.js" */

/** @param {{id: string, tab?: string}} props */
export function Session({ id, tab }) {
  const has = useHas();
  const transcript = useTranscript(id);
  const on = ["session.", "turn.started", "config.", "agent."];
  const { data: session, error } = useQuery("session.get", { session_id: id }, { on });
  if (error) {
    const back = html`<a class="button" href=${link(["sessions"])}>${t("Back")}</a>`;
    return html`<${Empty} icon=${ICONS.alert} title=${t("This session cannot be opened")} action=${back}>
      ${error.message}
    <//>`;
  }
  if (!session || !transcript) return html`<${Spinner} />`;
  const views = [
    ["chat", t("Chat"), html`<${Chat} session=${session} transcript=${transcript} />`],
    ["timeline", t("Timeline"), html`<${Timeline} turns=${transcript.standing().turns} />`],
    has("rewind.diff") && ["changes", t("Changes"), html`<${Changes} id=${id} />`],
  ];
  return html`
    <header class="row session-head">
      <${BackLink} href=${link(["sessions"])} />
      <div class="grow">
        <h1 class="clip">${session.title || t("New session")}</h1>
        <small class="clip mono">${tilde(session.cwd)}</small>
      </div>
      ${session.parent && html`<a href=${link(["sessions", session.parent])}>${t("Parent session")}</a>`}
      ${session.agent && html`<${Badge}>${session.agent}<//>`}
      <${Actions} session_id=${id} />
    </header>
    ${
      session.damage?.length > 0 &&
      html`<${Notice}>${t("Part of this session's log is damaged. All that is intact is shown.")}<//>`
    }
    ${
      !session.cwd_exists &&
      html`<${Notice} action=${html`<${Button} onClick=${() => changeFolder(id)}>${t("Change folder")}<//>`}>
        ${t("This session's folder was renamed or deleted.")}
      <//>`
    }
    <${Tabbed} base=${["sessions", id]} chosen=${tab} views=${views} />
  `;
}

/** @param {string} session_id */
function changeFolder(session_id) {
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

/** @param {{session_id: string}} props */
function Actions({ session_id }) {
  async function fork() {
    go(["sessions", (await call("session.fork", { session_id })).session_id]);
  }
  async function compact() {
    toast(t("Summarising the history"));
    const { compacted } = await call("session.compact", { session_id });
    if (!compacted) toast(t("There is nothing to compact."));
  }
  async function download() {
    const parts = [];
    /** @type {number | null} */
    let after = 0;
    while (after !== null) {
      /** @type {{markdown: string, next: number | null}} */
      const page = await call("session.export", { session_id, after });
      parts.push(page.markdown);
      after = page.next;
    }
    const href = URL.createObjectURL(new Blob(parts, { type: "text/markdown" }));
    Object.assign(document.createElement("a"), { href, download: `${session_id}.md` }).click();
    URL.revokeObjectURL(href);
  }
  const remove = () =>
    confirmFirst({
      title: t("Delete this session?"),
      text: t("Its history is removed for good. Your files and the audit record stay."),
      verb: t("Delete"),
      onSubmit: () => call("session.delete", { session_id }).then(() => go(["sessions"])),
    });
  return html`<${Menu} label=${t("More")}>
    <${Button} kind="quiet" onClick=${fork}>${t("Fork")}<//>
    <${Button} kind="quiet" onClick=${() => changeFolder(session_id)}>${t("Change folder")}<//>
    <${Button} kind="quiet" onClick=${compact}>${t("Compact")}<//>
    <${Button} kind="quiet" onClick=${download}>${t("Export as Markdown")}<//>
    <${Button} kind="quiet" onClick=${() => go(["audit", "records"], { session_id })}>${t("Audit record")}<//>
    <${Button} kind="quiet" onClick=${remove}>${t("Delete")}<//>
  <//>`;
}

/** @param {{id: string}} props */
function Changes({ id }) {
  const changes = useQuery("rewind.diff", { session_id: id }, { on: ["turn.finished"] });
  const view = (/** @type {Changes} */ found) =>
    isEmpty(found)
      ? html`<${Empty} icon=${ICONS.file} title=${t("No file has changed")} />`
      : html`<${FileChanges} changes=${found} />`;
  return html`<div class="scroller">
    <div class="sheet"><${Loaded} query=${changes}>${view}<//></div>
  </div>`;
}
