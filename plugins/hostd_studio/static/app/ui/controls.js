import { useRef, useState } from "preact/hooks";
import { html } from "../core/html.js";
import { t } from "../core/i18n.js";
import { ICONS, Icon } from "./icons.js";
import { toast } from "./toasts.js";

/** @import { Children } from "../core/html.js" */

/**
 * It is busy until `onClick` has ended, and tells of its failure. Without one it submits its form.
 * @param {object} props
 * @param {() => unknown} [props.onClick]
 * @param {"primary" | "danger" | "quiet"} [props.kind]
 * @param {string} [props.icon]
 * @param {string} [props.label] Names a button that has only an icon.
 * @param {boolean} [props.disabled]
 * @param {Children} [props.children]
 */
export function Button({ onClick, kind, icon, label, disabled, children }) {
  const [busy, setBusy] = useState(false);
  async function click(/** @type {MouseEvent} */ event) {
    // The second half of a double click may land on what has moved here, such as the next approval.
    if (busy || !onClick || event.detail > 1) return;
    setBusy(true);
    try {
      await onClick();
    } catch (error) {
      toast(error);
    }
    setBusy(false);
  }
  return html`<button
    type=${onClick ? "button" : "submit"}
    class="button ${kind} ${children ? "" : "square"}"
    aria-label=${label}
    title=${label}
    aria-busy=${busy}
    disabled=${disabled}
    onClick=${click}
  >
    ${icon && html`<${Icon} path=${icon} />`}${children}
  </button>`;
}

/** @param {{text: string}} props */
export function CopyButton({ text }) {
  const copy = () => navigator.clipboard.writeText(text).then(() => toast(t("Copied")));
  return html`<${Button} kind="quiet" icon=${ICONS.copy} label=${t("Copy")} onClick=${copy} />`;
}

/** @param {{value: string, onChange: (value: string) => void, label: string}} props */
export function Search({ value, onChange, label }) {
  return html`<label class="search">
    <${Icon} path=${ICONS.search} />
    <input
      type="search"
      aria-label=${label}
      placeholder=${label}
      maxlength="1000"
      value=${value}
      onInput=${(/** @type {any} */ event) => onChange(event.target.value)}
    />
  </label>`;
}

/**
 * A value that is not among the options is added to them, so that it is never silently changed.
 * @param {object} props
 * @param {string | null | undefined} props.value
 * @param {(string | [value: string, text: string])[]} props.options
 * @param {(value: string) => unknown} props.onChange
 * @param {string} [props.label]
 */
export function Select({ value, options, onChange, label }) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  if (value && !pairs.some(([known]) => known === value)) pairs.push([value, value]);
  const change = async (/** @type {any} */ event) => onChange(event.target.value);
  return html`<select
    aria-label=${label}
    title=${label}
    value=${value ?? ""}
    onChange=${(/** @type {Event} */ event) => change(event).catch(toast)}
  >
    ${pairs.map(([each, text]) => html`<option value=${each}>${text}</option>`)}
  </select>`;
}

/** @param {{tabs: {href: string, title: string, current: boolean}[]}} props */
export function Tabs({ tabs }) {
  return html`<div class="tabs">
    ${tabs.map(
      ({ href, title, current }) =>
        html`<a href=${href} aria-current=${current ? "page" : undefined}>${title}</a>`,
    )}
  </div>`;
}

/** @param {{label: string, children: Children}} props */
export function Menu({ label, children }) {
  const menu = useRef(/** @type {HTMLDetailsElement | null} */ (null));
  const close = () => menu.current?.removeAttribute("open");
  return html`<details
    class="menu"
    ref=${menu}
    onKeyDown=${(/** @type {KeyboardEvent} */ event) => event.key === "Escape" && close()}
  >
    <summary class="button quiet square" aria-label=${label} title=${label}>
      <${Icon} path=${ICONS.more} />
    </summary>
    <div class="menu-items" onClick=${close}>${children}</div>
  </details>`;
}
