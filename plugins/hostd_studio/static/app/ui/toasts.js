import { Store } from "../core/store.js";

/** @typedef {{text: string, error?: Error}} Toast */

const MAX_SHOWN = 3;

export const toasts = new Store(/** @type {Toast[]} */ ([]));

/** Tells of an outcome for a moment. @param {unknown} outcome */
export function toast(outcome) {
  const added =
    outcome instanceof Error
      ? { text: outcome.message, error: outcome }
      : { text: String(outcome) };
  const others = toasts.value.filter(({ text }) => text !== added.text);
  toasts.set([...others, added].slice(-MAX_SHOWN));
}

/** @param {Toast} gone */
export function dismiss(gone) {
  toasts.set(toasts.value.filter((each) => each !== gone));
}
