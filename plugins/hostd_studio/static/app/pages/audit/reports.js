// The overview's tables. Each row links to its records, and each table can be exported.

import { saveCsv } from "../../core/export.js";
import { compact, dollars, visible } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { Button } from "../../ui/controls.js";
import { Section } from "../../ui/layout.js";
import { Table } from "../../ui/table.js";
import { Ago } from "../../ui/time.js";
import { recordsLink } from "./filters.js";

/** @import { Json } from "../../core/html.js" */
/** @import { Answers, DailyUse, HostContacts, Traffic } from "../../core/protocol.js" */
/** @import { Column } from "../../ui/table.js" */
/** @import { Filters } from "./filters.js" */

/** @param {{rows: DailyUse[]}} props */
export function CostReport({ rows }) {
  /** @type {Column<DailyUse>[]} */
  const columns = [
    [t("Day"), ({ day, agent }) => linked(day, { kind: "turn", agent, since: day, until: day })],
    [t("Agent"), (row) => row.agent ?? t("No agent")],
    [t("Turns"), (row) => row.turns, "right"],
    [t("Tokens in"), (row) => compact(row.input_tokens), "right"],
    [t("Tokens out"), (row) => compact(row.output_tokens), "right"],
    [t("Cost"), (row) => (row.cost === null ? "–" : dollars(row.cost)), "right"],
  ];
  return html`<${Report} file="cost" title=${t("Cost by day and agent")} columns=${columns} rows=${rows}
    about=${t("In US dollars. It leaves out turns whose model has no known price.")} />`;
}

/** @param {{rows: Answers[], scope: Filters}} props */
export function AnswersReport({ rows, scope }) {
  /** @type {Column<Answers>[]} */
  const columns = [
    [t("Decided by"), ({ by }) => linked(by, { ...scope, kind: "approval", by })],
    [t("Allowed"), (row) => row.allowed, "right"],
    [t("Denied"), (row) => row.denied, "right"],
    [t("Last seen"), (row) => html`<${Ago} time=${row.last} />`, "right"],
  ];
  return html`<${Report} file="answers" title=${t("Who answered approvals")} columns=${columns} rows=${rows} />`;
}

/** @param {{rows: Traffic[], scope: Filters}} props */
export function TrafficReport({ rows, scope }) {
  /** @param {Traffic} row */
  function grounds({ grounds, allowed_by }) {
    if (grounds === "default") return t("The default policy");
    return visible(
      grounds === "rule" ? t("Rule: {rule}", { rule: `${allowed_by}` }) : `${allowed_by}`,
    );
  }
  /** @type {Column<Traffic>[]} */
  const columns = [
    [t("Host"), ({ host, agent, secret }) => linked(host, { ...scope, host, agent, secret })],
    [t("Agent"), (row) => [row.agent, row.runtime].filter(Boolean).join(" · ")],
    [t("Credential"), ({ secret }) => secret && linked(secret, { ...scope, secret })],
    [t("Allowed by"), grounds],
    [t("Connections"), (row) => row.connections, "right"],
    [t("Requests"), (row) => row.requests, "right"],
    [t("Changes"), (row) => row.changes, "right"],
  ];
  return html`<${Report} file="traffic" title=${t("What left the machine")} columns=${columns} rows=${rows}
    about=${t("Requests are those that the proxy read. Changes are those that could alter something.")} />`;
}

/** @param {{rows: HostContacts[], scope: Filters}} props */
export function HostsReport({ rows, scope }) {
  /** @type {Column<HostContacts>[]} */
  const columns = [
    [t("Host"), ({ host }) => linked(host, { ...scope, host })],
    [t("Allowed"), (row) => row.allowed + row.requests, "right"],
    [t("Denied"), (row) => row.denied + row.denied_requests, "right"],
    [t("Last seen"), (row) => html`<${Ago} time=${row.last} />`, "right"],
  ];
  return html`<${Report} file="hosts" title=${t("Hosts contacted")} columns=${columns} rows=${rows} />`;
}

/** @param {{file: string, title: string, about?: string, columns: Column<any>[], rows: Json[]}} props */
function Report({ file, title, about, columns, rows }) {
  const save = () => saveCsv(`${file}.csv`, Object.keys(rows[0]), rows);
  const action = html`<${Button} kind="quiet" disabled=${!rows.length} onClick=${save}>${t("Export CSV")}<//>`;
  return html`<${Section} title=${title} about=${about} actions=${action}>
    ${
      rows.length
        ? html`<${Table} label=${title} columns=${columns} rows=${rows} />`
        : html`<p class="card muted">${t("None in this period.")}</p>`
    }
  <//>`;
}

/** @param {string} text @param {Record<string, string | null>} filters */
function linked(text, filters) {
  return html`<a class="mono" href=${recordsLink(filters)}>${visible(text)}</a>`;
}
