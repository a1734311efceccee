import { useState } from "preact/hooks";
import { call } from "../core/connection.js";
import { ago, commandLine, visible } from "../core/format.js";
import { html } from "../core/html.js";
import { t } from "../core/i18n.js";
import { Button } from "./controls.js";
import { Diff } from "./diff.js";
import { bindings } from "./forms.js";
import { ICONS, Icon } from "./icons.js";
import { Facts } from "./layout.js";
import { Badge, Notice, sentence } from "./states.js";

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
  const { approval_id, tool, command, diff, host, note, saves } = approval;
  const [answer, setAnswer] = useState({ reason: "" });
  const send = relay ?? ((/** @type {Answer} */ params) => call("approval.respond", params));
  const respond = (/** @type {Answer["decision"]} */ decision) => () =>
    send({ approval_id, decision, reason: answer.reason || null });
  const facts = [
    [t("Why it asks"), approval.reason],
    [t("Rule"), approval.rule],
    [t("The agent says"), approval.justification],
    [t("Folder"), approval.cwd],
    [t("A lasting answer allows"), saves],
  ].map(([name, value]) => [name, value && sentence(visible(value))]);
  const action = command ? commandLine(command) : JSON.stringify(approval.arguments ?? {}, null, 2);
  return html`<article class="card approval stack" aria-label=${t("Approval")}>
    <header class="row wrap">
      <${Icon} path=${ICONS.lock} />
      <strong>${t("Allow {tool}?", { tool: visible(host ?? tool) })}</strong>
      ${approval.outside && html`<${Badge} tone="bad">${t("No sandbox")}<//>`}
      <span class="grow clip">${origin}</span>
      <small>${approval.time && ago(approval.time)}</small>
    </header>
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
      <div class="row grow refusal">
        <input
          aria-label=${t("Reason")}
          placeholder=${t("Or tell the agent why not")}
          ...${bindings(answer, setAnswer).text("reason")}
        />
        <${Button} kind="danger" onClick=${respond("deny")}>${t("Deny")}<//>
      </div>
    </div>
  </article>`;
}
