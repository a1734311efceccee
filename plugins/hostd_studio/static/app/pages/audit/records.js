import { useState } from "preact/hooks";
import { commandLine, moment, visible } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery, useSettled } from "../../core/query.js";
import { link } from "../../core/router.js";
import { Button, Search, Select } from "../../ui/controls.js";
import { bindings, Field } from "../../ui/forms.js";
import { ICONS } from "../../ui/icons.js";
import { Disclosure } from "../../ui/layout.js";
import { Empty, Loaded, Status } from "../../ui/states.js";

/** @import { Json } from "../../core/html.js" */
/** @import { AuditPage } from "../../core/protocol.js" */

const PAGE = 50;
const KINDS = [
  "action",
  "result",
  "observed",
  "connection",
  "turn",
  "session",
  "plugin",
  "setting",
  "policy",
  "refused",
];

/** @param {{query: URLSearchParams}} props */
export function Records({ query }) {
  const [filters, setFilters] = useState(Object.fromEntries(query));
  const { text, choice } = bindings(filters, setFilters);
  const given = Object.fromEntries(
    Object.entries(useSettled(filters)).filter(([, value]) => value),
  );
  const any = ["", t("Any")];
  return html`<div class="stack">
    <${Search} label=${t("Search the record")} ...${choice("text")} />
    <div class="columns filters">
      <${Field} label=${t("Kind")}><${Select} options=${[any, ...KINDS]} ...${choice("kind")} /><//>
      <${Field} label=${t("Decision")}>
        <${Select} options=${[any, ["allow", t("allow")], ["deny", t("deny")]]} ...${choice("decision")} />
      <//>
      <${Field} label=${t("Agent")}><input ...${text("agent")} /><//>
      <${Field} label=${t("Tool")}><input placeholder="github.*" ...${text("tool")} /><//>
      <${Field} label=${t("Session")}><input ...${text("session_id")} /><//>
      <${Field} label=${t("Host")}><input ...${text("host")} /><//>
      <${Field} label=${t("Since")}><input type="date" ...${text("since")} /><//>
      <${Field} label=${t("Before")}><input type="date" ...${text("until")} /><//>
    </div>
    <${Results} key=${JSON.stringify(given)} filters=${given} />
  </div>`;
}

/** @param {{filters: Json}} props */
function Results({ filters }) {
  const [cursors, setCursors] = useState(/** @type {number[]} */ ([]));
  const params = { ...filters, before: cursors.at(-1), limit: PAGE, newest_first: true };
  const found = useQuery("audit.query", params, { on: ["turn.finished"] });
  /** @param {AuditPage} page */
  function view({ records, more }) {
    if (!records.length)
      return html`<${Empty} icon=${ICONS.search} title=${t("Nothing matches.")} />`;
    const older = () => setCursors([...cursors, records[records.length - 1].seq]);
    return html`
      <div class="list records">${records.map(row)}</div>
      <div class="row">
        <${Button} disabled=${!cursors.length} onClick=${() => setCursors(cursors.slice(0, -1))}>${t("Newer")}<//>
        <${Button} disabled=${!more} onClick=${older}>${t("Older")}<//>
      </div>
    `;
  }
  return html`<${Loaded} query=${found}>${view}<//>`;
}

/** @param {Json} record */
function row(record) {
  const { seq, time, kind, command, session_id } = record;
  const about = command
    ? commandLine(command)
    : ["host", "tool", "name", "what", "key", "file"].flatMap((key) => record[key] ?? []).join(" ");
  const state = record.decision ?? record.status ?? record.state;
  const summary = html`
    <small class="when">${moment(time)}</small><span class="kind clip">${kind}</span>
    <code class="grow clip">${visible((about || session_id || "").slice(0, 300))}</code>
    ${state && html`<${Status} state=${String(state)} />`}
  `;
  const details = () => html`
    <pre class="boxed">${visible(JSON.stringify(record, null, 2))}</pre>
    ${session_id && html`<a href=${link(["sessions", session_id])}>${t("Open the session")}</a>`}
  `;
  return html`<${Disclosure} key=${seq} summary=${summary}>${details}<//>`;
}
