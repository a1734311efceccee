// What each item of a transcript looks like.

import { useMemo } from "preact/hooks";
import { RpcError } from "../../core/connection.js";
import { readDiff } from "../../core/diff.js";
import {
  commandLine,
  duration,
  moment,
  spending,
  visible,
  withoutEscapes,
} from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { Button, CopyButton } from "../../ui/controls.js";
import { Diff } from "../../ui/diff.js";
import { ICONS, Icon } from "../../ui/icons.js";
import { Disclosure } from "../../ui/layout.js";
import { Markdown } from "../../ui/markdown.js";
import { Failure, Notice, Status } from "../../ui/states.js";
import { Picture } from "./images.js";

/** @import { Json } from "../../core/html.js" */
/** @import { Image } from "./images.js" */
/** @import { Item, Transcript } from "./transcript.js" */
/** @import { Progress, QueuedMessage, Retrying } from "../../core/protocol.js" */

const SHORT_DIFF = 2000;

/** @param {{item: Item, onRewind: (item: Item) => void}} props */
export function Entry({ item, onRewind }) {
  return useMemo(() => {
    if (item.type === "tool.started") return toolCard(item);
    if (item.type === "turn.finished") return turnEnd(item);
    if (item.type === "notice") return html`<${Notice} tone="warn">${item.text}<//>`;
    if (item.type === "surface.replaced") return replacement(item);
    return item.role === "user" ? question(item, () => onRewind(item)) : reply(item);
  }, [item]);
}

/** @param {Transcript["live"]} live */
export function LiveReply({ text, reasoning, note }) {
  return html`
    ${(text || reasoning) && reply({ text, reasoning }, !text)}
    <div class="row muted working">
      <span class="dot busy" /><span>${note ? describe(note) : t("Working")}</span>
      ${note?.type === "progress" && !!note.total && html`<progress max=${note.total} value=${note.done} />`}
    </div>
  `;
}

/** A steering message that the agent has not read yet. @param {{message: QueuedMessage}} props */
export function Queued({ message: { text, images } }) {
  const attached = images > 0 && t("Images: {count}", { count: images });
  return html`<div class="question queued">
    <div class="bubble">
      <p class="verbatim">${text}</p>
      <small>${[attached, t("The agent will read this at its next step.")].filter(Boolean).join(" · ")}</small>
    </div>
  </div>`;
}

/** @param {Progress | Retrying} note */
function describe(note) {
  if (note.type === "progress") return note.label;
  const { attempt, max_attempts, message } = note;
  return `${t("Attempt {attempt} of {max_attempts} failed.", { attempt, max_attempts })} ${message}`;
}

/** @param {Item} message @param {() => void} rewind */
function question({ text, images, opens }, rewind) {
  return html`<div class="question">
    ${opens && html`<${Button} kind="quiet" icon=${ICONS.rewind} label=${t("Rewind to here")} onClick=${rewind} />`}
    <div class="bubble">${pictures(images)}<p class="verbatim">${text}</p></div>
  </div>`;
}

/** @param {Json} message */
function reply({ text, reasoning, images }, thinking = false) {
  return html`<div class="reply">
    ${
      reasoning &&
      html`<${Disclosure} class="reasoning" summary=${t("Reasoning")} open=${thinking}>
        ${() => html`<p class="verbatim">${reasoning}</p>`}
      <//>`
    }
    ${text && html`<${Markdown} text=${text} />`}${pictures(images)}
  </div>`;
}

/** @param {Item} call */
function toolCard(call) {
  const { tool, status, command, output, error, images, ended } = call;
  if (tool === "update_plan" && status === "completed") return null; // the plan itself shows
  const diff = [call.details?.diff, call.diff].find((each) => each && typeof each === "string");
  const icon = command ? ICONS.terminal : diff ? ICONS.file : ICONS.tool;
  const summary = html`
    <${Icon} path=${icon} /><strong class="clip">${tool}</strong>
    <code class="grow clip">${visible(subject(call, diff).slice(0, 300))}</code>
    ${(call.truncated || call.details?.truncated) && html`<${Status} state="truncated" />`}
    ${ended && html`<small class="wide-only">${duration(Date.parse(ended) - Date.parse(call.time))}</small>`}
    <${Status} state=${status} />
  `;
  const input = () =>
    command ? `$ ${commandLine(command)}` : JSON.stringify(call.arguments ?? {}, null, 2);
  const body = () => html`<div class="tool-body" tabindex="0">
    ${diff ? html`<${Diff} text=${diff} />` : html`<pre class="input">${visible(input())}</pre>`}
    ${output && !(diff && status === "completed") && html`<pre>${withoutEscapes(output)}</pre>`}
    ${error && html`<pre>${withoutEscapes(error)}</pre>`}${pictures(images)}
  </div>`;
  const worthSeeing = {
    running: Boolean(output),
    waiting: false,
    completed: Boolean(images) || diff?.length < SHORT_DIFF,
  }[/** @type {string} */ (status)];
  return html`<${Disclosure} class="tool" summary=${summary} open=${worthSeeing ?? true}>${body}<//>`;
}

/** What a call is about, in one line. @param {Item} call @param {string} [diff] */
function subject({ command, arguments: given }, diff) {
  if (command) return commandLine(command);
  const values = diff
    ? readDiff(diff).flatMap(({ kind, text }) => (kind === "file" ? text : []))
    : Object.values(given ?? {}).filter((value) => typeof value !== "object");
  return values.join(", ");
}

/** @param {Item} end */
function turnEnd({ status, error, error_kind, usage, ms, model, text, time }) {
  return html`<div class="stack">
    ${error && html`<${Failure} error=${new RpcError(error, error_kind)} />`}
    <small class="row turn-end">
      ${status !== "completed" && html`<${Status} state=${status} />`}
      <span title=${moment(time)}>${[model, duration(ms), spending(usage)].filter(Boolean).join(" · ")}</span>
      ${text && html`<${CopyButton} text=${text} />`}
    </small>
  </div>`;
}

/** @param {Item} event */
function replacement({ reason }) {
  const text = {
    compaction: t("Earlier history was summarised for the model"),
    refusal: t("What the provider refused was removed from the history"),
    rewind: t("The conversation was rewound"),
    restore: t("The conversation was restored"),
  }[/** @type {string} */ (reason)];
  return html`<small class="divider">${text ?? reason}</small>`;
}

/** @param {Image[]} [images] */
function pictures(images) {
  return (
    images &&
    html`<div class="row wrap pictures">${images.map((image) => html`<${Picture} image=${image} />`)}</div>`
  );
}
