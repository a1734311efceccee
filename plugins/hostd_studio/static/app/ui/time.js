import { ago, moment } from "../core/format.js";
import { html } from "../core/html.js";

/** How long ago it was. The exact time shows under the pointer. @param {{time: string}} props */
export function Ago({ time }) {
  return html`<time datetime=${time} title=${moment(time)}>${ago(time)}</time>`;
}
