import { useEffect, useState } from "preact/hooks";
import { html } from "../core/html.js";
import { t } from "../core/i18n.js";
import { useStore } from "../core/store.js";
import { Button } from "./controls.js";
import { ICONS, Icon } from "./icons.js";
import { explained, sentence } from "./states.js";
import { dismiss, toasts } from "./toasts.js";

const SHOWN_MS = 3500;
const ERROR_SHOWN_MS = 12_000;

export function ToastList() {
  return html`<div class="toasts" aria-live="polite">
    ${useStore(toasts).map((each) => html`<${Toast} key=${each} shown=${each} />`)}
  </div>`;
}

/** It stays while the pointer or the focus is on it. @param {{shown: import("./toasts.js").Toast}} props */
function Toast({ shown }) {
  const { text, error } = shown;
  const [held, setHeld] = useState(false);
  const [hold, release] = [() => setHeld(true), () => setHeld(false)];
  useEffect(() => {
    if (held) return;
    const timer = setTimeout(() => dismiss(shown), error ? ERROR_SHOWN_MS : SHOWN_MS);
    return () => clearTimeout(timer);
  }, [held]);
  return html`<div class="toast ${error ? "bad" : "good"}"
    onPointerEnter=${hold} onPointerLeave=${release} onFocusIn=${hold} onFocusOut=${release}>
    <${Icon} path=${error ? ICONS.alert : ICONS.check} />
    <div class="grow">${error ? explained(error) : sentence(text)}</div>
    <${Button} kind="quiet" icon=${ICONS.close} label=${t("Dismiss")} onClick=${() => dismiss(shown)} />
  </div>`;
}
