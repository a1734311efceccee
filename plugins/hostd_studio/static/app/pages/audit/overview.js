import { useState } from "preact/hooks";
import { ago, compact, dollars } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { link } from "../../core/router.js";
import { Select } from "../../ui/controls.js";
import { Figures, Section } from "../../ui/layout.js";
import { Loaded } from "../../ui/states.js";
import { AgentChart, DayChart } from "./charts.js";

/** @import { Json } from "../../core/html.js" */
/** @import { AuditSummary, HostContacts } from "../../core/protocol.js" */

const DAY_MS = 86_400_000;

export function Overview() {
  const [period, setPeriod] = useState("14");
  const [measure, setMeasure] = useState("tokens");
  const days = lastDays(Number(period));
  const summary = useQuery("audit.summary", { since: days[0] }, { everyMs: 30_000 });
  const measures = [
    ["tokens", t("Tokens")],
    ["turns", t("Turns")],
    ["actions", t("Actions")],
  ];
  const periods = ["7", "14", "30", "90"].map((count) => [
    count,
    t("Last {count} days", { count }),
  ]);
  const pickers = html`
    <${Select} label=${t("Measure")} options=${measures} value=${measure} onChange=${setMeasure} />
    <${Select} label=${t("Period")} options=${periods} value=${period} onChange=${setPeriod} />
  `;

  /** @param {AuditSummary} data */
  function view({ usage, hosts }) {
    /** @type {Json[]} */
    const rows = usage.map((row) => ({ ...row, tokens: row.input_tokens + row.output_tokens }));
    const total = (/** @type {string} */ key) =>
      compact(rows.reduce((sum, row) => sum + row[key], 0));
    const figures = [...measures, ["denied", t("Denied")]].map(([key, label]) => [
      label,
      total(key),
    ]);
    const cost = usage.reduce((sum, row) => sum + (row.cost ?? 0), 0);
    if (cost) figures.push([t("Cost"), dollars(cost)]);
    const uses = rows.map((row) => ({
      day: row.day,
      agent: row.agent ?? t("No agent"),
      amount: row[measure],
    }));
    return html`
      <${Figures} figures=${figures} />
      <${Section} title=${t("Use by day and agent")} actions=${pickers}>
        <div class="card charts">
          <${DayChart} uses=${uses} days=${days} /><${AgentChart} uses=${uses} />
        </div>
      <//>
      <${Section} title=${t("Hosts contacted")}>${hostTable(hosts)}<//>
    `;
  }
  return html`<${Loaded} query=${summary}>${view}<//>`;
}

/** In UTC, as the record has them. @param {number} count */
function lastDays(count) {
  return Array.from({ length: count }, (_, index) =>
    new Date(Date.now() - (count - 1 - index) * DAY_MS).toISOString().slice(0, 10),
  );
}

/** @param {HostContacts[]} hosts */
function hostTable(hosts) {
  if (!hosts.length) return html`<p class="card muted">${t("None in this period.")}</p>`;
  return html`<div class="table"><table>
    <thead>
      <tr>
        <th>${t("Host")}</th><th class="right">${t("Allowed")}</th>
        <th class="right">${t("Denied")}</th><th class="right">${t("Last seen")}</th>
      </tr>
    </thead>
    <tbody>
      ${hosts.map(
        ({ host, allowed, denied, last }) => html`<tr>
          <td><a class="mono" href=${link(["audit", "records"], { host })}>${host}</a></td>
          <td class="right">${allowed}</td><td class="right">${denied}</td>
          <td class="right muted">${ago(last)}</td>
        </tr>`,
      )}
    </tbody>
  </table></div>`;
}
