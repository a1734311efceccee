import { useLayoutEffect } from "preact/hooks";
import { call, isKind, useHas } from "../../core/connection.js";
import { tilde } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { link } from "../../core/router.js";
import { Button } from "../../ui/controls.js";
import { ICONS } from "../../ui/icons.js";
import { BackLink, Tabbed } from "../../ui/layout.js";
import { Badge, Empty, Loaded, Notice, Spinner, sentence } from "../../ui/states.js";
import { toast } from "../../ui/toasts.js";
import { Actions, changeFolder } from "./actions.js";
import { FileChanges, isEmpty } from "./changes.js";
import { Chat } from "./chat.js";
import { useTranscript } from "./subscription.js";
import { Timeline } from "./timeline.js";

/** @import { FileChanges as Changes } from "../../core/protocol.js" */

/** @param {{id: string, tab?: string}} props */
export function Session({ id, tab }) {
  const has = useHas();
  const transcript = useTranscript(id);
  const running = Boolean(transcript?.running && !transcript.unlogged);
  const refresh = { on: ["session.", "turn.", "config.", "agent."] };
  const { data: session, error, reload } = useQuery("session.get", { session_id: id }, refresh);
  const stop = running && (() => call("turn.cancel", { session_id: id }));
  useEscape(stop);
  if (error) {
    const back = html`<a class="button" href=${link(["sessions"])}>${t("Back")}</a>`;
    return html`<${Empty} icon=${ICONS.alert} title=${t("This session cannot be opened")} action=${back}>
      ${isKind(error, "not_found") ? t("It was deleted, or the address is wrong.") : sentence(error.message)}
    <//>`;
  }
  if (!session || !transcript) return html`<${Spinner} />`;
  const views = [
    [
      "chat",
      t("Chat"),
      html`<${Chat} session=${session} transcript=${transcript} reload=${reload} stop=${stop} />`,
    ],
    ["timeline", t("Timeline"), html`<${Timeline} turns=${transcript.standing().turns} />`],
    has("rewind.diff") && ["changes", t("Changes"), html`<${Changes} id=${id} />`],
  ];
  return html`
    <header class="row session-head">
      <${BackLink} href=${link(["sessions"])} />
      <div class="grow">
        <h1 class="clip">${session.title || t("New session")}</h1>
        <small class="clip mono">${tilde(session.cwd)} · ${id}</small>
      </div>
      ${session.parent && html`<a href=${link(["sessions", session.parent])}>${t("Parent session")}</a>`}
      ${session.forked_from && html`<a href=${link(["sessions", session.forked_from])}>${t("Source of this fork")}</a>`}
      ${session.agent && html`<${Badge}>${session.agent}<//>`}
      <${Actions} session=${session} />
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
    ${session.agent && html`<${DeletedAgent} name=${session.agent} />`}
    <${Tabbed} base=${["sessions", id]} chosen=${tab} views=${views} />
  `;
}

/** A session cannot go on without its agent. @param {{name: string}} props */
function DeletedAgent({ name }) {
  const listed = useQuery("agent.list", {}, { on: ["agent."] });
  if (!listed.data?.deleted.includes(name)) return null;
  return html`<${Notice} action=${html`<a href=${link(["agents", name, "revisions"])}>${t("Revisions")}</a>`}>
    ${t("This agent has been deleted. Restore a revision to bring it back.")}
  <//>`;
}

/**
 * Esc stops the turn, unless it has a dialog or a menu to close, or a field to leave.
 * @param {(() => Promise<unknown>) | false} stop
 */
function useEscape(stop) {
  useLayoutEffect(() => {
    function press(/** @type {KeyboardEvent} */ event) {
      if (event.key !== "Escape" || event.isComposing || event.repeat) return;
      if (document.querySelector("dialog[open], .menu[open]")) return;
      const target = /** @type {HTMLElement} */ (event.target);
      if (target.matches("input, select")) target.blur();
      else if (stop) stop().catch(toast);
    }
    addEventListener("keydown", press, true); // before a menu has closed itself
    return () => removeEventListener("keydown", press, true);
  }, [Boolean(stop)]);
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
