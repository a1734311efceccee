import { html } from "../core/html.js";
import { useAtRisk } from "../core/store.js";
import { Button } from "./controls.js";

/** @import { Children } from "../core/html.js" */

/**
 * A line of text with a button, which Enter in the field presses.
 * @param {object} props
 * @param {string} props.label
 * @param {string} [props.placeholder]
 * @param {string} props.value
 * @param {(value: string) => void} props.onChange
 * @param {Parameters<typeof Button>[0]} props.button
 * @param {Children} props.children What the button says.
 */
export function ReplyField({ label, placeholder = label, value, onChange, button, children }) {
  useAtRisk(Boolean(value));
  function press(/** @type {KeyboardEvent} */ event) {
    if (event.key !== "Enter" || event.isComposing || event.repeat) return;
    event.preventDefault();
    /** @type {HTMLElement} */ (event.target).parentElement?.querySelector("button")?.click();
  }
  return html`<div class="row grow reply-field">
    <input class="grow" aria-label=${label} placeholder=${placeholder} value=${value} onKeyDown=${press}
      onInput=${(/** @type {any} */ event) => onChange(event.target.value)} />
    <${Button} ...${button}>${children}<//>
  </div>`;
}
