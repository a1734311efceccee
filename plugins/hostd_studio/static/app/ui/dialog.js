import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { status } from "../core/connection.js";
import { html } from "../core/html.js";
import { t } from "../core/i18n.js";
import { Store, useAtRisk, useStore } from "../core/store.js";
import { Button } from "./controls.js";
import { Form } from "./forms.js";
import { Notice } from "./states.js";
import { toast } from "./toasts.js";

/** @import { Children } from "../core/html.js" */

const current = new Store(/** @type {Children} */ (null));
status.watch((state) => state === "logged-out" && current.set(null));

/** @param {Children} dialog A template whose root is a `Dialog`. */
export function openDialog(dialog) {
  current.set(dialog);
}

export function CurrentDialog() {
  return useStore(current);
}

/**
 * It closes once `onSubmit` has succeeded.
 * @param {object} props
 * @param {string} props.title
 * @param {string} props.verb What its button says.
 * @param {() => unknown} props.onSubmit
 * @param {boolean} [props.danger]
 * @param {Children} props.children
 */
export function Dialog({ title, verb, onSubmit, danger, children }) {
  const dialog = useRef(/** @type {HTMLDialogElement | null} */ (null));
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const [typing, setTyping] = useState(/** @type {"none" | "typed" | "warned"} */ ("none"));
  useAtRisk(typing !== "none");
  function close() {
    if (!dialog.current) return; // it was cancelled meanwhile, and another may be open
    dialog.current.close();
    current.set(null);
  }
  async function submit() {
    try {
      await onSubmit();
    } catch (error) {
      if (dialog.current) throw error;
      toast(error);
    }
    close();
  }
  // A checkbox or a list sends a plain Event.
  const input = (/** @type {Event} */ event) => event instanceof InputEvent && setTyping("typed");
  function press(/** @type {KeyboardEvent} */ event) {
    if (event.key !== "Escape" || event.isComposing || typing !== "typed") return;
    event.preventDefault();
    setTyping("warned");
  }
  const actions = html`
    <span class="grow" />
    <${Button} onClick=${close}>${t("Cancel")}<//>
    <${Button} kind=${danger ? "danger" : "primary"}>${verb}<//>
  `;
  return html`<dialog ref=${dialog} aria-label=${title} onCancel=${close} onInput=${input} onKeyDown=${press}>
    <${Form} onSubmit=${submit} actions=${actions}>
      <h2>${title}</h2>${children}
      ${typing === "warned" && html`<${Notice}>${t("Press Esc again to discard what you typed.")}<//>`}
    <//>
  </dialog>`;
}

/**
 * Asks before something that cannot simply be undone.
 * @param {{title: string, text: string, verb: string, onSubmit: () => unknown}} question
 */
export function confirmFirst({ text, ...props }) {
  openDialog(html`<${Dialog} danger ...${props}><p class="muted">${text}</p><//>`);
}
