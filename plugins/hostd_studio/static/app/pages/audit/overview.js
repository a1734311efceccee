import { compact, dollars, timeZone } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { setQuery } from "../../core/router.js";
import { useAgents } from "../../ui/choices.js";
import { Select } from "../../ui/controls.js";
import { bindings } from "../../ui/forms.js";
import { Figures, Section } from "../../ui/layout.js";
import { Loaded } from "../../ui/states.js";
import { AgentChart, DayChart } from "./charts.js";
import { lastDays, paramsOf } from "./filters.js";
import { AnswersReport, CostReport, HostsReport, TrafficReport } from "./reports.js";

/** @import { Json } from "../../core/html.js" */
/** @import { AuditSummary } from "../../core/protocol.js" */

const PERIODS = ["7", "14", "30", "90", "365"];
const DEFAULTS = { days: "14", measure: "tokens" };

/** @param {{filters: import("./filters.js").Filters}} props */
export function Overview({ filters }) {
  const measures = [
    ["tokens", t("Tokens")],
    ["cost", t("Cost")],
    ["turns", t("Turns")],
    ["actions", t("Actions")],
  ];
  const period = PERIODS.find((each) => each === filters.days) ?? DEFAULTS.days;
  const measure = measures.find(([key]) => key === filters.measure)?.[0] ?? DEFAULTS.measure;
  const { choice } = bindings(filters, setQuery);
  const days = lastDays(Number(period));
  const scope = { since: days[0], agent: filters.agent };
  const summary = useQuery("audit.summary", paramsOf(scope), { everyMs: 30_000 });
  const periods = PERIODS.map((count) => [count, t("Last {count} days", { count })]);
  const used = summary.data?.usage.flatMap((row) => row.agent ?? []) ?? [];
  const agents = [["", t("All agents")], ...new Set([...useAgents(), ...used])];
  const formatOf = (/** @type {string} */ key) => (key === "cost" ? dollars : compact);

  /** @param {AuditSummary} data */
  function view({ usage, hosts, traffic, answers }) {
    /** @type {Json[]} */
    const rows = usage.map((row) => ({ ...row, tokens: row.input_tokens + row.output_tokens }));
    const figures = [...measures, ["denied", t("Denied")]].map(([key, label]) => {
      const unknown = rows.length && rows.every((row) => row[key] === null);
      return [label, unknown ? "–" : formatOf(key)(rows.reduce((sum, row) => sum + row[key], 0))];
    });
    const uses = rows.map((row) => ({
      day: row.day,
      agent: row.agent ?? t("No agent"),
      amount: row[measure] ?? 0,
    }));
    const picker = html`<${Select} label=${t("Measure")} options=${measures} ...${choice("measure")} value=${measure} />`;
    return html`
      <${Figures} figures=${figures} />
      <${Section} title=${t("Use by day and agent")} actions=${picker}>
        <div class="card charts">
          <${DayChart} uses=${uses} days=${days} format=${formatOf(measure)} />
          <${AgentChart} uses=${uses} format=${formatOf(measure)} />
        </div>
      <//>
      <${CostReport} rows=${usage.toReversed()} />
      <${AnswersReport} rows=${answers} scope=${scope} />
      <${TrafficReport} rows=${traffic} scope=${scope} />
      <${HostsReport} rows=${hosts} scope=${scope} />
    `;
  }
  return html`
    <div class="row wrap">
      <${Select} label=${t("Period")} options=${periods} ...${choice("days")} value=${period} />
      <${Select} label=${t("Agent")} options=${agents} ...${choice("agent")} />
      <small>${t("Days and times are in {zone}.", { zone: timeZone() })}</small>
    </div>
    <${Loaded} query=${summary}>${view}<//>
  `;
}
