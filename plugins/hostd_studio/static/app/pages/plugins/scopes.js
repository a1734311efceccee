// The Host's census as a tree: every scope, and all that it owns.

import { useState } from "preact/hooks";
import { basename, moment } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { Search } from "../../ui/controls.js";
import { Disclosure } from "../../ui/layout.js";
import { Badge, Loaded, Notice } from "../../ui/states.js";

/** @import { Children } from "../../core/html.js" */
/** @import { Resource, Resources } from "../../core/protocol.js" */

/** @typedef {Resource & {owns: Owned[]}} Owned */

const SHOWN_PROBLEMS = 3;
const MAX_SIBLINGS = 300;

export function Scopes() {
  const census = useQuery("host.resources", {}, { everyMs: 1000, on: ["plugin.", "turn."] });
  const [filter, setFilter] = useState("");
  const wanted = filter.trim().toLowerCase();
  const view = (/** @type {Resources} */ { counts, items, problems }) => {
    const roots = matching(asTree(items), wanted);
    return html`<div class="stack">
      <div class="row wrap">
        ${Object.entries(counts).map(([kind, count]) => html`<${Badge}>${kind} <b>${count}</b><//>`)}
      </div>
      ${problems
        .slice(-SHOWN_PROBLEMS)
        .map(
          ({ time, owner, name, message }) =>
            html`<${Notice}>${moment(time)} · ${owner} · ${name}: ${message}<//>`,
        )}
      <${Search} value=${filter} onChange=${setFilter} label=${t("Filter by name or kind")} />
      <div class="card tree">
        ${roots.length ? branches(roots, Boolean(wanted)) : html`<p class="muted">${t("Nothing matches.")}</p>`}
      </div>
    </div>`;
  };
  return html`<${Loaded} query=${census}>${view}<//>`;
}

/** The census comes depth first. The Host's own scope is not in it. @param {Resource[]} items */
function asTree(items) {
  const host = { ...items[0], kind: "scope", name: "host", owner: "host", depth: 0, owns: [] };
  /** @type {Owned[]} */
  const path = [host];
  for (const item of items) {
    while (path[path.length - 1].depth >= item.depth) path.pop();
    const node = { ...item, owns: [] };
    path[path.length - 1].owns.push(node);
    path.push(node);
  }
  return [host];
}

/** @param {Owned[]} nodes @param {string} wanted @returns {Owned[]} */
function matching(nodes, wanted) {
  return nodes.flatMap((node) => {
    if (`${node.kind} ${node.name}`.toLowerCase().includes(wanted)) return node;
    const owns = matching(node.owns, wanted);
    return owns.length ? { ...node, owns } : [];
  });
}

/** Scopes come before the rest. @param {Owned[]} nodes @param {boolean} open @returns {Children} */
function branches(nodes, open) {
  const sorted = nodes.toSorted((a, b) => Number(b.kind === "scope") - Number(a.kind === "scope"));
  const hidden = nodes.length - MAX_SIBLINGS;
  return html`
    ${sorted.slice(0, MAX_SIBLINGS).map((node) => (node.kind === "scope" ? scope(node, open) : leaf(node)))}
    ${hidden > 0 && html`<small class="leaf">${t("And {count} more", { count: hidden })}</small>`}
  `;
}

/** @param {Owned} node @param {boolean} open */
function scope({ name, owner, generation, depth, owns }, open) {
  const summary = html`
    <strong class="clip">${name}</strong>
    <small class="grow clip">${name === owner && depth > 0 && t("Generation {generation}", { generation })}</small>
    <small>${owns.length}</small>
  `;
  return html`<${Disclosure} key="${name} ${generation}" summary=${summary} open=${open || depth < 2}>
    ${() => branches(owns, open)}
  <//>`;
}

/** @param {Owned} node */
function leaf({ kind, name, site }) {
  return html`<div class="row leaf">
    <${Badge}>${kind}<//><code class="grow clip" title=${name}>${name}</code>
    <small class="mono wide-only" title=${site}>${basename(site ?? "")}</small>
  </div>`;
}
