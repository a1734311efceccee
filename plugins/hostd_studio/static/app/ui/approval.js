import { call } from "../core/connection.js";
import { commandLine, moment, visible } from "../core/format.js";
import { html } from "../core/html.js";
import { t } from "../core/i18n.js";
import { useUnsaved } from "../core/store.js";
import { Button } from "./controls.js";
import { Diff } from "./diff.js";
import { ICONS, Icon } from "./icons.js";
import { Facts } from "./layout.js";
import { ReplyField } from "./reply-field.js";
import { Badge, Notice, withCode } from "./states.js";
import { Ago } from "./time.js";

/** @import { Approval } from "../core/approvals.js" */
/** @import { Children } from "../core/html.js" */
/** @import { Methods } from "../core/protocol.js" */

/** @typedef {Methods["approval.respond"]["params"]} Answer */

/**
 * @param {object} props
 * @param {Approval} props.approval
 * @param {Children} [props.origin]
 * @param {(answer: Answer) => Promise<void>} [props.relay] Takes the answer to another Host, where no rule can be saved.
 */
export function ApprovalCard({ approval, origin, relay }) {
  const { approval_id, command, diff, request, secrets, note, saves } = approval;
  const [reason, changeReason] = useUnsaved(`approval.${approval_id}`, "");
  const send = relay ?? ((/** @type {Answer} */ params) => call("approval.respond", params));
  const respond = (/** @type {Answer["decision"]} */ decision) => () =>
    send({ approval_id, decision, reason: reason || null });
  const facts = [
    [t("Secrets it would send"), secrets?.join(", ")],
    [t("Why it asks"), approval.reason],
    [t("Rule"), approval.rule],
    [t("The agent says"), approval.justification],
    [t("Folder"), approval.cwd],
    [t("A lasting answer allows"), saves],
    [t("Denied if unanswered by"), approval.expires && moment(approval.expires)],
  ].map(([name, value]) => [name, value && withCode(visible(value))]);
  const action = command ? commandLine(command) : JSON.stringify(approval.arguments ?? {}, null, 2);
  return html`<article class="card approval stack" aria-label=${t("Approval")}>
    <header class="row wrap">
      <${Icon} path=${ICONS.lock} />
      <strong>${visible(title(approval))}</strong>
      ${approval.outside && html`<${Badge} tone="bad">${t("No sandbox")}<//>`}
      ${Boolean(secrets?.length) && html`<${Badge} tone="warn">${t("Uses a secret")}<//>`}
      <span class="grow clip">${origin}</span>
      ${approval.time && html`<small><${Ago} time=${approval.time} /></small>`}
    </header>
    ${request && html`<pre class="boxed request">${visible(request)}</pre><small>${t("Sent by")}</small>`}
    ${(command || !diff) && html`<pre class="boxed">${visible(action)}</pre>`}
    ${diff && html`<div class="framed"><${Diff} text=${diff} /></div>`}
    ${note && html`<${Notice}>${note}<//>`}
    <${Facts} facts=${facts} />
    <div class="row wrap">
      <${Button} kind="primary" onClick=${respond("allow")}>${t("Allow once")}<//>
      ${
        saves &&
        html`
          <${Button} onClick=${respond("allow_session")}>${t("For this session")}<//>
          ${!relay && html`<${Button} onClick=${respond("allow_always")}>${t("Always")}<//>`}
        `
      }
      <${ReplyField} label=${t("Reason")} placeholder=${t("Or tell the agent why not")}
        value=${reason} onChange=${(/** @type {string} */ typed) => changeReason(() => typed)}
        button=${{ kind: "danger", onClick: respond("deny") }}>${t("Deny")}<//>
    </div>
  </article>`;
}

/** @param {Approval} approval */
function title({ tool, host, request }) {
  if (!host) return t("Allow {tool}?", { tool });
  return request
    ? t("Allow this request to {host}?", { host })
    : t("Allow a connection to {host}?", { host });
}
