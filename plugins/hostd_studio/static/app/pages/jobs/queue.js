// Jobs with their counts. Those that wait for an approval come first.

import { useState } from "preact/hooks";
import { ago, commandLine, tilde, visible } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { link, setQuery } from "../../core/router.js";
import { Button } from "../../ui/controls.js";
import { ICONS } from "../../ui/icons.js";
import { Empty, Loaded, Notice, sentence, stateName } from "../../ui/states.js";
import { JobStatus, POLL, total, useCounts } from "./status.js";

/** @import { Json } from "../../core/html.js" */
/** @import { JobCounts, Jobs, JobSummary, Methods } from "../../core/protocol.js" */
/** @typedef {Methods["jobs.list"]["params"]["status"]} State */

const PAGE = 100;
const MOST = 10_000;

/** @param {{status?: State}} props */
export function Queue({ status }) {
  return html`<${JobList} status=${status} counted=${useCounts().data} />`;
}

/** @param {{batch?: string, status?: State, counted?: JobCounts}} props */
export function JobList({ batch, status, counted }) {
  const [limit, setLimit] = useState(PAGE);
  const listed = useQuery("jobs.list", { batch, status, limit }, POLL);
  const waiting = useQuery("jobs.list", { batch, status: "waiting", limit }, POLL).data?.jobs ?? [];
  /** @param {Jobs} found */
  function view({ jobs, waiting: obstacle }) {
    const first = !status || status === "waiting" ? waiting : [];
    const waits = new Set(waiting.map((job) => job.job_id));
    const shown = [...first.toReversed(), ...jobs.filter((job) => !waits.has(job.job_id))];
    const more = () => setLimit(Math.min(2 * limit, MOST));
    return html`
      ${obstacle && html`<${Notice}>${`${t("The queue waits, and will go on by itself.")} ${obstacle}`}<//>`}
      ${shown.length ? html`<div class="list jobs">${shown.map(row)}</div>` : empty}
      ${jobs.length >= limit && limit < MOST && html`<${Button} onClick=${more}>${t("Show more")}<//>`}
    `;
  }
  const empty = status
    ? html`<${Empty} icon=${ICONS.search} title=${t("Nothing matches.")} />`
    : html`<${Empty} icon=${ICONS.clock} title=${t("No jobs yet")}>
        ${!batch && t("Start one with New job, or many with Submit a file.")}
      <//>`;
  return html`<div class="stack">
    ${counted && html`<${StateFilter} counted=${counted} status=${status} />`}
    <${Loaded} query=${listed}>${view}<//>
  </div>`;
}

/** Every state keeps its place, so nothing moves under the pointer. @param {{counted: JobCounts, status?: State}} props */
function StateFilter({ counted: { counts, complete }, status = null }) {
  /** @param {string | null} state @param {number} count */
  const choice = (state, count) => html`<button type="button" aria-pressed=${state === status}
    class=${state === "waiting" && count ? "warn" : undefined} onClick=${() => setQuery({ status: state })}>
    <strong>${count}</strong> <span>${state ? stateName(state) : t("all")}</span>
  </button>`;
  return html`
    <div class="job-counts" role="group" aria-label=${t("Status")}>
      ${choice(null, total(counts))}${Object.entries(counts).map(([state, count]) => choice(state, count))}
    </div>
    ${!complete && html`<small>${t("The oldest jobs are not counted.")}</small>`}
  `;
}

/** What an approval asks for. @param {Json} approval */
export function requestOf({ tool, host, request, secrets, command, diff, arguments: given }) {
  const call = command ? commandLine(command) : (diff ?? `${tool} ${JSON.stringify(given ?? {})}`);
  const traffic = [host, request, secrets?.length && `${t("Credential")}: ${secrets}`];
  return visible(host ? `${traffic.filter(Boolean).join(" · ")}\n${call}` : call);
}

/** @param {JobSummary} job */
function row(job) {
  const { job_id, task, spec, created, approvals, error } = job;
  const about = [job.schedule ?? job_id, ago(created), spec.agent, tilde(spec.repo ?? spec.cwd)];
  return html`<a class="row" key=${job_id} href=${link(["jobs", "queue", job_id])}>
    <span class="grow">
      <span class="clip">${task}</span>
      <small class="clip">${about.filter(Boolean).join(" · ")}</small>
      ${approvals.length > 0 && html`<code class="clip">${requestOf(approvals[0])}</code>`}
      ${error && html`<small class="clip">${sentence(error)}</small>`}
    </span>
    <${JobStatus} job=${job} />
  </a>`;
}
