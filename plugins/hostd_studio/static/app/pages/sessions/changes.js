import { visible } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { Diff } from "../../ui/diff.js";
import { Checkbox } from "../../ui/forms.js";
import { Status } from "../../ui/states.js";

const MAX_LISTED = 1000;

/** @import { FileChanges as Changes, PathReason } from "../../core/protocol.js" */

/** @param {Changes & {notes?: string[]}} changes */
export function isEmpty({ files, conflicts, not_covered, notes = [] }) {
  return ![files, conflicts, not_covered, notes].some((list) => list.length);
}

/**
 * The names come first, since one long file can fill all that is shown of the diff.
 * @param {object} props
 * @param {Changes & {notes?: string[]}} props.changes
 * @param {string[]} [props.overwrite] The conflicts that the user has chosen to change anyway.
 * @param {(paths: string[]) => void} [props.setOverwrite] Without it, they cannot be chosen.
 */
export function FileChanges({ changes, overwrite = [], setOverwrite }) {
  const { files, diff, conflicts, not_covered, notes = [] } = changes;
  const file = (/** @type {Changes["files"][0]} */ { path, change }) =>
    html`<li class="row"><code class="grow">${visible(path)}</code><${Status} state=${change} /></li>`;
  const leftAlone = (/** @type {PathReason} */ { path, reason }) =>
    html`<li><code>${visible(path)}</code> <small class="muted">${reason}</small></li>`;
  const choice = (/** @type {PathReason} */ { path, reason }) => html`<li>
    <${Checkbox} label=${t("Overwrite {path}", { path: visible(path) })} checked=${overwrite.includes(path)}
      onChange=${() => setOverwrite?.(overwrite.includes(path) ? overwrite.filter((each) => each !== path) : [...overwrite, path])} />
    <small class="muted">${reason}</small>
  </li>`;
  const section = (
    /** @type {string} */ title,
    /** @type {PathReason[]} */ paths,
    row = leftAlone,
  ) => paths.length > 0 && html`<strong>${title}</strong>${list(title, paths, row)}`;
  return html`<div class="stack">
    ${files.length > 0 && list(t("The files"), files, file)}
    ${notes.map((note) => html`<p>${visible(note)}</p>`)}
    ${section(t("Conflicts"), conflicts, setOverwrite ? choice : leftAlone)}
    ${setOverwrite && conflicts.length > 0 && html`<small>${t("A conflicting file stays as it is, unless you tick it.")}</small>`}
    ${section(t("Not covered by checkpoints"), not_covered)}
    ${diff && html`<div class="framed"><${Diff} text=${diff} /></div>`}
  </div>`;
}

/** @template T @param {string} label @param {T[]} items @param {(item: T) => unknown} row */
function list(label, items, row) {
  const unlisted = items.length - MAX_LISTED;
  return html`<ul class="files" tabindex="0" aria-label=${label}>
    ${items.slice(0, MAX_LISTED).map(row)}
    ${unlisted > 0 && html`<li class="muted">${t("And {count} more", { count: unlisted })}</li>`}
  </ul>`;
}
