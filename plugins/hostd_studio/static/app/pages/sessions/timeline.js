import { useEffect, useState } from "preact/hooks";
import { compact, dollars, duration, moment, spending } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { Button } from "../../ui/controls.js";
import { ICONS } from "../../ui/icons.js";
import { Figures } from "../../ui/layout.js";
import { Empty, Status } from "../../ui/states.js";

/** @import { Turn } from "./transcript.js" */

const PAGE = 50;
const MAX_SPANS = 300;

/** Where each turn's time and tokens went, the latest first. @param {{turns: Turn[]}} props */
export function Timeline({ turns: logged }) {
  const now = useClock(logged.at(-1)?.status === "running");
  const turns = logged.map((turn) =>
    turn.status === "running" ? { ...turn, end: Math.max(turn.end, now) } : turn,
  );
  const [limit, setLimit] = useState(PAGE);
  if (!turns.length) return html`<${Empty} icon=${ICONS.play} title=${t("No turn has run yet")} />`;
  const total = (/** @type {(turn: Turn) => number | null | undefined} */ of) =>
    turns.reduce((sum, turn) => sum + (of(turn) ?? 0), 0);
  const counted = turns.some(({ status }) => status !== "running"); // tokens come at a turn's end
  const tokens = (/** @type {keyof Turn["usage"]} */ kind) =>
    counted ? compact(total(({ usage }) => usage[kind])) : "–";
  const figures = [
    [t("Turns"), turns.length],
    [t("Time"), duration(total(lengthOf))],
    [t("Tokens in"), tokens("input_tokens")],
    [t("Tokens out"), tokens("output_tokens")],
  ];
  const cost = total(({ usage }) => usage.cost);
  if (cost) figures.push([t("Cost"), dollars(cost)]);
  const shown = turns.slice(-limit).reverse();
  const longest = Math.max(...shown.map(lengthOf));
  return html`<div class="scroller" tabindex="0">
    <div class="sheet stack">
      <${Figures} figures=${figures} />
      <small class="legend">
        <span><i class="span-model" />${t("Model")}</span>
        <span><i class="span-tool" />${t("Tools")}</span>
        <span><i class="span-approval" />${t("Waiting for approval")}</span>
      </small>
      <div class="list">
        ${shown.map((turn, index) => row(turn, turns.length - index, longest))}
      </div>
      ${turns.length > limit && html`<${Button} onClick=${() => setLimit(limit + PAGE)}>${t("Show more")}<//>`}
    </div>
  </div>`;
}

/** @param {boolean} ticking */
function useClock(ticking) {
  const [now, setNow] = useState(Date.now());
  useEffect(() => {
    const timer = ticking ? setInterval(() => setNow(Date.now()), 1000) : undefined;
    return () => clearInterval(timer);
  }, [ticking]);
  return now;
}

/** @param {Turn} turn */
function lengthOf({ start, end }) {
  return Math.max(end - start, 1);
}

/** @param {Turn} turn @param {number} number @param {number} longest */
function row(turn, number, longest) {
  const length = lengthOf(turn);
  const share = (/** @type {number} */ ms) => `${(100 * ms) / length}%`;
  const spent = turn.status !== "running" && spending(turn.usage);
  return html`<div class="turn" key=${turn.id}>
    <div class="row">
      <small>${number}</small><span class="grow clip">${turn.text.slice(0, 200)}</span>
      <${Status} state=${turn.status} />
    </div>
    <div class="track span-model" style=${{ width: `${(100 * length) / longest}%` }}>
      ${turn.spans.slice(0, MAX_SPANS).map(
        ({ kind, name, start, end = turn.end }) => html`<i
          class="span-${kind}"
          title="${name}: ${duration(end - start)}"
          style=${{ left: share(start - turn.start), width: share(end - start) }}
        />`,
      )}
    </div>
    <small>${[moment(turn.start), duration(length), spent, turn.runtime, turn.model].filter(Boolean).join(" · ")}</small>
  </div>`;
}
