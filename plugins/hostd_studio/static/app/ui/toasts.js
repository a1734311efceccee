import { html } from "../core/html.js";
import { t } from "../core/i18n.js";
import { Store, useStore } from "../core/store.js";
import { ICONS, Icon } from "./icons.js";

/** @typedef {{text: string, failed: boolean}} Toast */

const SHOWN_MS = 3500;
const MAX_SHOWN = 3;

const toasts = new Store(/** @type {Toast[]} */ ([]));

/** Tells of an outcome. An error stays until it is dismissed. @param {unknown} outcome */
export function toast(outcome) {
  const failed = outcome instanceof Error;
  const added = { text: failed ? outcome.message : String(outcome), failed };
  const others = toasts.value.filter(({ text }) => text !== added.text);
  toasts.set([...others, added].slice(-MAX_SHOWN));
  if (!failed) setTimeout(() => dismiss(added), SHOWN_MS);
}

/** @param {Toast} gone */
function dismiss(gone) {
  toasts.set(toasts.value.filter((each) => each !== gone));
}

export function Toasts() {
  return html`<div class="toasts" aria-live="polite">
    ${useStore(toasts).map(
      (each) => html`<div class="toast ${each.failed ? "bad" : "good"}" key=${each}>
        <${Icon} path=${each.failed ? ICONS.alert : ICONS.check} />
        <span class="grow">${each.text}</span>
        <button class="button quiet square" aria-label=${t("Dismiss")} onClick=${() => dismiss(each)}>
          <${Icon} path=${ICONS.close} />
        </button>
      </div>`,
    )}
  </div>`;
}
