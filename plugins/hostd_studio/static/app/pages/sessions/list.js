import { useState } from "preact/hooks";
import { approvals, belongsTo } from "../../core/approvals.js";
import { absolute, basename } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery, useSettled } from "../../core/query.js";
import { questions } from "../../core/questions.js";
import { go, link } from "../../core/router.js";
import { useStore } from "../../core/store.js";
import { Button, Search } from "../../ui/controls.js";
import { ICONS } from "../../ui/icons.js";
import { Badge, Loaded } from "../../ui/states.js";
import { Ago } from "../../ui/time.js";

/** @import { SessionSummary } from "../../core/protocol.js" */

/** @typedef {SessionSummary & {snippet?: string}} Summary */

const PAGE = 60;

/** @param {{chosen?: string}} props */
export function SessionList({ chosen }) {
  const [typed, setTyped] = useState("");
  const [limit, setLimit] = useState(PAGE);
  const query = useSettled(absolute(typed));
  const found = useQuery(
    query ? "session.search" : "session.list",
    query ? { query, limit } : { limit },
    { on: ["session.", "turn."], everyMs: 60_000 },
  );
  const list = (/** @type {{sessions: Summary[]}} */ { sessions }) => html`
    ${sessions.map(
      (each) =>
        html`<${Row} key=${each.session_id} session=${each} current=${each.session_id === chosen} />`,
    )}
    ${
      !sessions.length &&
      html`<p class="muted none">${query ? t("Nothing matches.") : t("No sessions yet.")}</p>`
    }
    ${
      sessions.length >= limit &&
      html`<${Button} kind="quiet" onClick=${() => setLimit(limit + PAGE)}>${t("Show more")}<//>`
    }
  `;
  return html`<aside aria-label=${t("Sessions")}>
    <header class="row">
      <${Search} value=${typed} onChange=${setTyped} label=${t("Search sessions")} />
      <${Button} icon=${ICONS.plus} label=${t("New session")}
        onClick=${() => go(["sessions"], { new: "" })} />
    </header>
    <div class="scroller"><${Loaded} query=${found}>${list}<//></div>
  </aside>`;
}

/** @param {{session: Summary, current: boolean}} props */
function Row({ session, current }) {
  const asks = [
    useStore(approvals).some((each) => belongsTo(each, session.session_id)),
    useStore(questions).some(({ lineage }) => lineage.includes(session.session_id)),
  ].includes(true);
  const [tone, state] = asks ? ["warn", t("waiting")] : ["busy", t("running")];
  return html`<a
    class="session-row"
    href=${link(["sessions", session.session_id])}
    aria-current=${current ? "page" : undefined}
  >
    <span class="row">
      <span class="grow clip title">${session.title || t("New session")}</span>
      ${session.forked_from && html`<${Badge}>${t("fork {id}", { id: session.session_id.slice(-4) })}<//>`}
      ${(asks || session.running) && html`<span class="dot ${tone}" role="img" aria-label=${state} />`}
    </span>
    ${session.snippet && html`<small class="snippet">${session.snippet}</small>`}
    <small class="row">
      <span class="grow clip">${[basename(session.cwd), session.agent].filter(Boolean).join(" · ")}</span>
      <${Ago} time=${session.updated} />
    </small>
  </a>`;
}
