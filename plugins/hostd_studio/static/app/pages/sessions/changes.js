import { visible } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { Diff } from "../../ui/diff.js";
import { Status } from "../../ui/states.js";

const MAX_LISTED = 1000;

/**
 * The names come first, since one long file can fill all that is shown of the diff.
 * @param {{files: {path: string, change: string}[], diff: string}} props
 */
export function FileChanges({ files, diff }) {
  const unlisted = files.length - MAX_LISTED;
  return html`<div class="stack">
    <ul class="files" tabindex="0" aria-label=${t("The files")}>
      ${files.slice(0, MAX_LISTED).map(
        ({ path, change }) => html`<li class="row">
          <code class="grow">${visible(path)}</code><${Status} state=${change} />
        </li>`,
      )}
      ${unlisted > 0 && html`<li class="muted">${t("And {count} more", { count: unlisted })}</li>`}
    </ul>
    <div class="framed"><${Diff} text=${diff} /></div>
  </div>`;
}
