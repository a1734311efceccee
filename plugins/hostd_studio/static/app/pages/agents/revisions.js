import { useState } from "preact/hooks";
import { call } from "../../core/connection.js";
import { moment } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { Button, Select } from "../../ui/controls.js";
import { Comparison } from "../../ui/diff.js";
import { Field } from "../../ui/forms.js";
import { ICONS } from "../../ui/icons.js";
import { Loaded } from "../../ui/states.js";
import { toast } from "../../ui/toasts.js";

/** @import { AgentRevisions } from "../../core/protocol.js" */

/** @param {{name: string, deleted: boolean}} props */
export function Revisions({ name, deleted }) {
  const listed = useQuery("agent.revisions", { name }, { on: ["agent."] });
  return html`<${Loaded} query=${listed}>
    ${(/** @type {AgentRevisions} */ { revisions }) =>
      html`<${Compare} key=${revisions.length} name=${name} deleted=${deleted} revisions=${revisions} />`}
  <//>`;
}

/** @param {{name: string, deleted: boolean, revisions: {revision: number, time: string}[]}} props */
function Compare({ name, deleted, revisions }) {
  const [latest, previous = latest] = revisions.map(({ revision }) => revision).reverse();
  const [from, setFrom] = useState(deleted ? latest : previous);
  const [to, setTo] = useState(latest);
  const before = useQuery("agent.get", { name, revision: from });
  const after = useQuery("agent.get", { name, revision: to });
  const options = revisions
    .map(({ revision, time }) => [
      String(revision),
      `${t("Revision {revision}", { revision })} · ${moment(time)}`,
    ])
    .reverse();
  const picker = (
    /** @type {string} */ label,
    /** @type {number} */ value,
    /** @type {typeof setTo} */ set,
  ) =>
    html`<${Field} label=${label}>
      <${Select} options=${options} value=${String(value)}
        onChange=${(/** @type {string} */ chosen) => set(Number(chosen))} />
    <//>`;
  const restore = () =>
    call("agent.restore", { name, revision: from }).then(() => toast(t("Restored")));
  const both = { ...before, error: before.error ?? after.error, data: before.data && after.data };
  return html`<div class="stack">
    <div class="columns">${picker(t("Compare"), from, setFrom)}${picker(t("With"), to, setTo)}</div>
    <${Loaded} query=${both}>
      ${() => html`<div class="framed"><${Comparison} before=${before.data?.text} after=${after.data?.text} /></div>`}
    <//>
    <div class="row">
      <${Button} icon=${ICONS.rewind} onClick=${restore}>${t("Restore revision {revision}", { revision: from })}<//>
    </div>
  </div>`;
}
