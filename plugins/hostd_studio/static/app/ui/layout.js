import { useState } from "preact/hooks";
import { html } from "../core/html.js";
import { t } from "../core/i18n.js";
import { link } from "../core/router.js";
import { Tabs } from "./controls.js";
import { ICONS, Icon } from "./icons.js";

/** @import { Children } from "../core/html.js" */

/** @param {{title: string, about?: string, back?: string, actions?: Children, children: Children}} props */
export function Sheet({ title, about, back, actions, children }) {
  return html`<div class="scroller">
    <div class="sheet stack loose">
      <header class="row wrap">
        ${back && html`<${BackLink} href=${back} />`}
        <div class="grow heading"><h1>${title}</h1>${about && html`<p class="muted">${about}</p>`}</div>
        <div class="row">${actions}</div>
      </header>
      ${children}
    </div>
  </div>`;
}

/** @param {{href: string}} props */
export function BackLink({ href }) {
  return html`<a class="button quiet square back" href=${href} aria-label=${t("Back")}>
    <${Icon} path=${ICONS.back} />
  </a>`;
}

/** @param {{title: string, about?: string, actions?: Children, children: Children}} props */
export function Section({ title, about, actions, children }) {
  return html`<section class="stack" aria-label=${title}>
    <header class="row wrap">
      <div class="grow heading"><h2>${title}</h2>${about && html`<p class="muted">${about}</p>`}</div>
      <div class="row">${actions}</div>
    </header>
    ${children}
  </section>`;
}

/**
 * Tabs under the path `base`, and the view of the one that is chosen, or else of the first.
 * @param {object} props
 * @param {string[]} props.base
 * @param {string} [props.chosen]
 * @param {(false | [id: string, title: string, view: Children])[]} props.views
 */
export function Tabbed({ base, chosen, views }) {
  const offered = views.filter((view) => view !== false);
  const shown = offered.find(([id]) => id === chosen) ?? offered[0];
  const tabs = offered.map(([id, title]) => ({
    href: link([...base, id]),
    title,
    current: id === shown[0],
  }));
  return html`<${Tabs} tabs=${tabs} />${shown?.[2]}`;
}

/**
 * Its content is made only while it is open. It follows `open` until the user decides.
 * @param {{summary: Children, open?: boolean, class?: string, children: () => Children}} props
 */
export function Disclosure({ summary, open = false, class: name = "", children }) {
  const [chosen, setChosen] = useState(/** @type {boolean | null} */ (null));
  const shown = chosen ?? open;
  return html`<div class="disclosure ${name}">
    <button type="button" class="summary" aria-expanded=${shown} onClick=${() => setChosen(!shown)}>
      <${Icon} path=${ICONS.chevron} />${summary}
    </button>
    ${shown && html`<div class="disclosed">${children()}</div>`}
  </div>`;
}

/** @param {{figures: [label: string, value: string | number][]}} props */
export function Figures({ figures }) {
  return html`<dl class="figures">
    ${figures.map(([label, value]) => html`<div class="card"><dt>${label}</dt><dd>${value}</dd></div>`)}
  </dl>`;
}

/** Those without a value are left out. @param {{facts: [name: Children, value: Children][]}} props */
export function Facts({ facts }) {
  return html`<dl class="facts">
    ${facts.map(([name, value]) => Boolean(value) && html`<dt>${name}</dt><dd>${value}</dd>`)}
  </dl>`;
}
