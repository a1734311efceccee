// How a thing stands: loading, empty, failed, or in one of the Host's named states.

import { inPageTerms } from "../core/advice.js";
import { meaningOf } from "../core/errors.js";
import { tilde } from "../core/format.js";
import { html } from "../core/html.js";
import { t } from "../core/i18n.js";
import { link } from "../core/router.js";
import { Button } from "./controls.js";
import { ICONS, Icon } from "./icons.js";

/** @import { Children } from "../core/html.js" */
/** @import { Query } from "../core/query.js" */
/** @typedef {"good" | "warn" | "bad" | "busy" | "plain"} Tone */

/** @returns {Map<string, [Tone, string]>} */
const knownStates = () =>
  new Map([
    ["aborted", ["warn", t("stopped")]],
    ["active", ["good", t("active")]],
    ["added", ["good", t("added")]],
    ["allow", ["good", t("allow")]],
    ["ask", ["warn", t("ask")]],
    ["cancelled", ["plain", t("cancelled")]],
    ["completed", ["good", t("completed")]],
    ["deleted", ["bad", t("deleted")]],
    ["denied", ["bad", t("denied")]],
    ["deny", ["bad", t("deny")]],
    ["disabled", ["plain", t("disabled")]],
    ["failed", ["bad", t("failed")]],
    ["idle", ["plain", t("idle")]],
    ["interrupted", ["warn", t("interrupted")]],
    ["loading", ["busy", t("loading")]],
    ["modified", ["plain", t("modified")]],
    ["needs_login", ["warn", t("needs a login")]],
    ["restarting", ["busy", t("restarting")]],
    ["queued", ["plain", t("queued")]],
    ["ready", ["good", t("ready")]],
    ["running", ["busy", t("running")]],
    ["starting", ["busy", t("starting")]],
    ["truncated", ["plain", t("truncated")]],
    ["unknown", ["warn", t("outcome unknown")]],
    ["unloaded", ["plain", t("unloaded")]],
    ["waiting", ["warn", t("waiting")]],
  ]);

/** One of the Host's messages, with its advice put in the page's terms. @param {string} text */
export function sentence(text) {
  return withCode(inPageTerms(text));
}

/** What an error means for this page, and then the Host's own words. @param {Error} error */
export function explained(error) {
  const [text, page, ...path] = meaningOf(error) ?? [];
  if (!text) return sentence(error.message);
  return html`
    <p><strong>${text}</strong> ${page && html`<a class="underlined" href=${link(path)}>${page}</a>`}</p>
    <p lang="en">${sentence(error.message)}</p>
  `;
}

/** A text whose backticks mark code. No word of it is changed. @param {string} text */
export function withCode(text) {
  return tilde(text)
    .split(/`([^`\n]+)`/)
    .map((part, index) => (index % 2 ? html`<code>${part}</code>` : part));
}

/** @param {{state: string}} props */
export function Status({ state }) {
  return html`<${Badge} tone=${stateTone(state)}>${stateName(state)}<//>`;
}

/** @param {string} state */
export function stateTone(state) {
  return knownStates().get(state)?.[0];
}

/** @param {string} state */
export function stateName(state) {
  return knownStates().get(state)?.[1] ?? state;
}

/** @param {{tone?: Tone, children: Children}} props */
export function Badge({ tone = "plain", children }) {
  return html`<span class="badge ${tone}">${children}</span>`;
}

/** @param {{tone?: Tone, action?: Children, children: Children}} props */
export function Notice({ tone = "warn", action, children }) {
  return html`<div class="notice ${tone}" role=${tone === "bad" ? "alert" : "status"}>
    <${Icon} path=${tone === "good" ? ICONS.check : ICONS.alert} />
    <div class="grow">${typeof children === "string" ? sentence(children) : children}</div>
    ${action}
  </div>`;
}

/** @param {{error: Error, action?: Children}} props */
export function Failure({ error, action }) {
  return html`<${Notice} tone="bad" action=${action}>${explained(error)}<//>`;
}

/** @param {{icon: string, title: string, action?: Children, children?: Children}} props */
export function Empty({ icon, title, action, children }) {
  return html`<div class="empty">
    <span class="emblem"><${Icon} path=${icon} /></span>
    <h2>${title}</h2>
    ${children && html`<p>${children}</p>`}${action}
  </div>`;
}

export function Spinner() {
  return html`<div class="loading" role="status" aria-label=${t("loading")}></div>`;
}

/** @param {{query: Query, children: (data: any) => Children}} props */
export function Loaded({ query: { data, error, reload }, children }) {
  if (!error) return data ? children(data) : html`<${Spinner} />`;
  const retry = html`<${Button} onClick=${reload}>${t("Try again")}<//>`;
  return html`<${Failure} error=${error} action=${retry} />`;
}
