import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { locale } from "../../core/preferences.js";

/** @typedef {{day: string, agent: string, amount: number}} Use */
/** @typedef {(amount: number) => string} Format */

const COLOURS = 6;

/** @param {{uses: Use[], days: string[], format: Format}} props */
export function DayChart({ uses, days, format }) {
  const agents = totals(uses, "agent").map(([agent]) => agent);
  const top = totals(uses, "day")[0]?.[1] || 1;
  const label = (/** @type {string} */ day) =>
    new Date(day).toLocaleDateString(locale(), { month: "short", day: "numeric", timeZone: "UTC" });
  const amounts = new Map(uses.map((use) => [`${use.day} ${use.agent}`, use.amount]));
  const column = (/** @type {string} */ day) => html`<div class="column">
    ${agents.map((agent, rank) => {
      const amount = amounts.get(`${day} ${agent}`);
      const title = `${label(day)} · ${agent}: ${format(amount ?? 0)}`;
      const style = { height: `${(100 * (amount ?? 0)) / top}%` };
      return Boolean(amount) && html`<i class=${colour(rank)} title=${title} style=${style} />`;
    })}
  </div>`;
  const ticks = [days[0], days[days.length >> 1], days[days.length - 1]];
  return html`<figure class="day-chart" role="img" aria-label=${t("Use by day and agent")}>
    <small class="scale"><span>${format(top)}</span><span>0</span></small>
    <div class="plot">${days.map(column)}</div>
    <small class="axis">${ticks.map((day) => html`<span>${label(day)}</span>`)}</small>
  </figure>`;
}

/** It is also the other chart's legend. @param {{uses: Use[], format: Format}} props */
export function AgentChart({ uses, format }) {
  const agents = totals(uses, "agent").filter(([, amount]) => amount > 0);
  if (!agents.length) return html`<p class="muted">${t("None in this period.")}</p>`;
  return html`<div class="stack agent-chart">
    ${agents.map(
      ([agent, amount], rank) => html`<div>
        <div class="row"><span class="grow clip">${agent}</span><small>${format(amount)}</small></div>
        <div class="track ${colour(rank)}" style=${{ width: `${(100 * amount) / agents[0][1]}%` }} />
      </div>`,
    )}
  </div>`;
}

/** The largest first. @param {Use[]} uses @param {"day" | "agent"} by */
function totals(uses, by) {
  /** @type {Map<string, number>} */
  const sums = new Map();
  for (const use of uses) sums.set(use[by], (sums.get(use[by]) ?? 0) + use.amount);
  return [...sums].sort((a, b) => b[1] - a[1]);
}

/** @param {number} rank */
function colour(rank) {
  return `series-${Math.min(rank + 1, COLOURS)}`;
}
