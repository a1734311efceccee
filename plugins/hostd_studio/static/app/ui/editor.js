// The one way to edit what the Host stores. A draft remembers what it began from, so a save can
// keep a change that came meanwhile. Where the two clash, both are shown and the user chooses.

import { useId, useMemo, useState } from "preact/hooks";
import { isKind } from "../core/connection.js";
import { visible } from "../core/format.js";
import { html } from "../core/html.js";
import { t } from "../core/i18n.js";
import { merge, same } from "../core/merge.js";
import { Store, stored, useStore } from "../core/store.js";
import { Button } from "./controls.js";
import { Dialog } from "./dialog.js";
import { Form } from "./forms.js";
import { Notice } from "./states.js";
import { toast } from "./toasts.js";

/** @import { Children } from "../core/html.js" */
/** @import { Choice, Conflict } from "../core/merge.js" */
/** @typedef {{value: any, revision?: any}} Version Its value is undefined if it has been removed. */
/** @typedef {{base: any, value: any}} Draft */
/**
 * @typedef {object} Subject
 * @property {string} [id] Keeps the draft in the browser. Leave it out if a secret may be typed.
 * @property {any} saved What the page last heard from the Host, or what a new one starts from.
 * @property {() => Promise<Version>} [read] Asks the Host now. A new one has none.
 * @property {(value: any, current: Version) => Promise<unknown>} write Has the Host check and
 *   store the value. After the error `conflict`, it is read and merged again.
 * @property {(value: any) => unknown} [onSaved]
 * @property {(value: any, onChange: (value: any) => void) => Children} children The fields.
 */

const ATTEMPTS = 3;

/** @param {Subject & {verb?: string, note?: Children}} props */
export function Editor({ verb = t("Save"), note, ...subject }) {
  const { edited, body, save, discard } = useEditing(subject);
  const actions = html`
    <${Button} kind="primary" disabled=${!edited && Boolean(subject.read)}>${verb}<//>
    ${edited && html`<${Button} onClick=${discard}>${t("Discard changes")}<//>`}${note}
  `;
  return html`<${Form} onSubmit=${save} actions=${actions}>${body}<//>`;
}

/** @param {Subject & {title: string}} props */
export function EditorDialog({ title, ...subject }) {
  const { body, save } = useEditing(subject);
  return html`<${Dialog} title=${title} verb=${t("Save")} onSubmit=${save}>${body}<//>`;
}

/** The draft of the editor with this `id`. @param {string} [id] @returns {Store<Draft | null>} */
export function draftOf(id) {
  const none = /** @type {Draft | null} */ (null);
  return id ? stored(`draft.edit.${id}`, none) : new Store(none);
}

/**
 * Applies a draft to what the Host has now, and returns what was written.
 * @param {Draft} draft
 * @param {Pick<Subject, "read" | "write">} subject
 * @param {(theirs: any) => import("../core/merge.js").Choose} chooser It may throw, to stop.
 */
export async function saveMerged({ base, value }, { read, write }, chooser) {
  for (let attempt = 1; ; attempt++) {
    const current = read ? await read() : { value: undefined };
    const theirs = current.value ?? base;
    const merged = merge(base, value, theirs, chooser(theirs));
    try {
      await write(merged, current);
      return merged;
    } catch (error) {
      if (!read || attempt === ATTEMPTS || !isKind(error, "conflict")) throw error;
    }
  }
}

/** @param {Subject} subject */
function useEditing({ id, saved, onSaved, children, ...subject }) {
  const store = useMemo(() => draftOf(id), [id]);
  const draft = useStore(store);
  const [clashing, setClashing] = useState(/** @type {{theirs: any} | null} */ (null));
  const [choices, setChoices] = useState(/** @type {Record<string, Choice>} */ ({}));

  /** @param {Draft | null} next */
  function restart(next) {
    store.set(next);
    setClashing(null);
    setChoices({});
  }

  async function save() {
    const sent = store.value ?? { base: saved, value: saved };
    const written = await saveMerged(sent, subject, (theirs) => (conflict) => {
      const choice = choices[JSON.stringify(conflict)];
      if (choice) return choice;
      setClashing({ theirs });
      throw new Error(t("Not saved yet. Choose a version of each part above, and save again."));
    });
    const now = store.value;
    const typedMeanwhile = now && now !== sent;
    restart(typedMeanwhile ? { base: sent.value, value: now.value } : null);
    toast(same(written, sent.value) ? t("Saved") : t("Saved, with the change that came meanwhile"));
    await onSaved?.(written);
  }

  const change = (/** @type {any} */ value) =>
    store.set({ base: store.value ? store.value.base : saved, value });
  const conflicts = draft && clashing ? conflictsOf(draft, clashing.theirs) : [];
  const outdated = draft && subject.read && !conflicts.length && !same(draft.base, saved);
  const versions = conflicts.map((conflict) => {
    const key = JSON.stringify(conflict);
    return html`<${Versions} conflict=${conflict} choice=${choices[key]}
      onChoose=${(/** @type {Choice} */ choice) => setChoices({ ...choices, [key]: choice })} />`;
  });
  const body = html`
    ${children(draft ? draft.value : saved, change)}
    ${outdated && html`<${Notice}>${t("This has changed since you began. Saving keeps both changes, or lets you choose.")}<//>`}
    ${versions}
  `;
  return { edited: Boolean(draft), body, save, discard: () => restart(null) };
}

/** @param {Draft} draft @param {any} theirs */
function conflictsOf({ base, value }, theirs) {
  /** @type {Conflict[]} */
  const found = [];
  merge(base, value, theirs, (conflict) => {
    found.push(conflict);
    return "mine";
  });
  return found;
}

/** @param {{conflict: Conflict, choice?: Choice, onChoose: (choice: Choice) => void}} props */
function Versions({ conflict: { path, mine, theirs, joinable }, choice, onChoose }) {
  const name = useId();
  const option = (/** @type {Choice} */ which, /** @type {string} */ label) =>
    html`<label class="row">
      <input type="radio" name=${name} checked=${choice === which} onChange=${() => onChoose(which)} />${label}
    </label>`;
  const shown = (/** @type {unknown} */ value) => {
    const text = typeof value === "string" ? value : JSON.stringify(value, null, 2);
    return html`<pre class="boxed" tabindex="0">${visible(text || t("(removed)"))}</pre>`;
  };
  return html`<fieldset class="group conflict">
    <legend>${t("Changed by you, and also meanwhile")} <code>${path.join(".")}</code></legend>
    <div class="columns">
      <div class="stack">${option("mine", t("Keep mine"))}${shown(mine)}</div>
      <div class="stack">${option("theirs", t("Keep the other"))}${shown(theirs)}</div>
    </div>
    ${joinable && option("both", t("Keep both"))}
  </fieldset>`;
}
