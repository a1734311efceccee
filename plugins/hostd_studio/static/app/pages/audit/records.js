import { useId, useState } from "preact/hooks";
import { call } from "../../core/connection.js";
import { saveCsv, saveFile } from "../../core/export.js";
import { moment, timeZone, visible } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery, useSettled } from "../../core/query.js";
import { link, setQuery } from "../../core/router.js";
import { Button, Search, Select } from "../../ui/controls.js";
import { bindings, Field } from "../../ui/forms.js";
import { ICONS } from "../../ui/icons.js";
import { Disclosure } from "../../ui/layout.js";
import { Empty, Loaded, Status } from "../../ui/states.js";
import { paramsOf } from "./filters.js";
import { deciderOf, kindName, subjectOf } from "./record.js";

/** @import { Json } from "../../core/html.js" */
/** @import { AuditPage } from "../../core/protocol.js" */
/** @import { Filters } from "./filters.js" */

const PAGE = 50;
const EXPORT_PAGE = 1000;
const COLUMNS = [
  ...["seq", "time", "kind", "session_id", "agent", "tool", "decision", "status", "by", "rule"],
  ...["what", "answer", "host", "secrets", "input_tokens", "output_tokens", "cost"],
];

/** @param {{filters: Filters}} props */
export function Records({ filters }) {
  const { text, choice } = bindings(filters, setQuery);
  const params = paramsOf(useSettled(filters));
  const { kinds = {}, hosts = [], usage = [], answers = [] } = useQuery("audit.summary").data ?? {};
  const any = ["", t("Any")];
  const kindOptions = Object.keys(kinds)
    .sort()
    .map((kind) => [kind, kindName(kind)]);
  const decisions = [any, ["allow*", t("allow")], ["deny", t("deny")]];
  const suggesting = (/** @type {string} */ name, /** @type {unknown[]} */ values) =>
    html`<${Suggesting} values=${values} ...${text(name)} />`;
  const secrets = hosts.flatMap((each) => each.secrets);
  return html`<div class="stack">
    <${Search} label=${t("Search the record")} ...${choice("text")} value=${filters.text ?? ""} />
    <div class="columns filters">
      <${Field} label=${t("Kind")}><${Select} options=${[any, ...kindOptions]} ...${choice("kind")} /><//>
      <${Field} label=${t("Decision")}><${Select} options=${decisions} ...${choice("decision")} /><//>
      <${Field} label=${t("Decided by")}>${suggesting(
        "by",
        answers.map((each) => each.by),
      )}<//>
      <${Field} label=${t("Agent")}>${suggesting(
        "agent",
        usage.map((each) => each.agent),
      )}<//>
      <${Field} label=${t("Tool")}><input placeholder="github.*" ...${text("tool")} /><//>
      <${Field} label=${t("Host")}>${suggesting(
        "host",
        hosts.map((each) => each.host),
      )}<//>
      <${Field} label=${t("Credential")}>${suggesting("secret", secrets)}<//>
      <${Field} label=${t("Session")}><input ...${text("session_id")} /><//>
      <${Field} label=${t("Since")}><input type="date" ...${text("since")} /><//>
      <${Field} label=${t("Through")}><input type="date" ...${text("until")} /><//>
    </div>
    <div class="row wrap">
      <small>${t("Days and times are in {zone}.", { zone: timeZone() })}</small>
      <span class="grow" />
      <${Button} kind="quiet" disabled=${!Object.keys(filters).length} onClick=${() => setQuery({})}>${t("Clear filters")}<//>
      <${Button} onClick=${() => exportCsv(filters)}>${t("Export CSV")}<//>
      <${Button} onClick=${() => exportJsonLines(filters)}>${t("Export JSON lines")}<//>
    </div>
    <${Results} key=${JSON.stringify(params)} params=${params} />
  </div>`;
}

/** @param {{values: unknown[]}} props The others are an input's. */
function Suggesting({ values, ...input }) {
  const list = useId();
  const options = [...new Set(values)]
    .filter(Boolean)
    .map((each) => html`<option value=${each} />`);
  return html`<input list=${list} ...${input} /><datalist id=${list}>${options}</datalist>`;
}

/** @param {{params: Json}} props */
function Results({ params }) {
  const [cursors, setCursors] = useState(/** @type {number[]} */ ([]));
  const page = { before: cursors.at(-1), limit: PAGE, newest_first: true };
  const found = useQuery("audit.query", { ...params, ...page }, { on: ["turn.finished"] });
  /** @param {AuditPage} page */
  function view({ records, more }) {
    if (!records.length)
      return html`<${Empty} icon=${ICONS.search} title=${t("Nothing matches.")} />`;
    const older = () => setCursors([...cursors, records[records.length - 1].seq]);
    return html`
      <div class="list records">
        <div class="titles" aria-hidden="true">
          <span /><span>${t("When")}</span><span>${t("Kind")}</span><span>${t("What")}</span>
          <span>${t("Decided by")}</span><span />
        </div>
        ${records.map(row)}
      </div>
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
  const { seq, time, kind, session_id } = record;
  const state = record.decision?.replace?.(/^allow_.*/, "allow") ?? record.status ?? record.state;
  const decider = visible(deciderOf(record));
  const summary = html`
    <small class="when">${moment(time)}</small><span class="kind clip">${kindName(kind)}</span>
    <code class="clip">${visible(subjectOf(record).slice(0, 300))}</code>
    <small class="decider clip" title=${decider}>${decider}</small>
    <span class="right">${state && html`<${Status} state=${String(state)} />`}</span>
  `;
  const details = () => html`
    <pre class="boxed" tabindex="0">${visible(JSON.stringify(record, null, 2))}</pre>
    ${session_id && html`<a href=${link(["sessions", session_id])}>${t("Open the session")}</a>`}
  `;
  return html`<${Disclosure} key=${seq} summary=${summary}>${details}<//>`;
}

/** @param {Filters} filters */
async function exportCsv(filters) {
  const rows = await everyRecord(filters, (record) => ({ ...record, what: subjectOf(record) }));
  saveCsv("audit.csv", COLUMNS, rows);
}

/** @param {Filters} filters */
async function exportJsonLines(filters) {
  const lines = await everyRecord(filters, (record) => `${JSON.stringify(record)}\n`);
  saveFile("audit.jsonl", "application/jsonl", lines);
}

/**
 * All that match, oldest first.
 * @template T
 * @param {Filters} filters
 * @param {(record: Json) => T} convert
 */
async function everyRecord(filters, convert) {
  const all = [];
  for (let after = 0; ; ) {
    const params = { ...paramsOf(filters), after, limit: EXPORT_PAGE };
    const { records, more } = await call("audit.query", params);
    all.push(...records.map(convert));
    if (!more) return all;
    after = records[records.length - 1].seq;
  }
}
