import { useState } from "preact/hooks";
import { call } from "../../core/connection.js";
import { commandLine, visible } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { ProjectPicker } from "../../ui/choices.js";
import { Button } from "../../ui/controls.js";
import { FileEditor } from "../../ui/file-editor.js";
import { Section } from "../../ui/layout.js";
import { PolicyTrial } from "../../ui/policy-trial.js";
import { Badge, Loaded, Notice, Status } from "../../ui/states.js";
import { askForSecret } from "./credentials.js";

/** @import { BoundSecret, PolicyLayer, PolicyOverview, PolicyRule, ProjectPolicy } from "../../core/protocol.js" */

const EXAMPLE =
  '[[rules]]\ncommand = ["npm", "publish"]\ndecision = "deny"\nreason = "Releases go through CI."';

export function Policy() {
  const [cwd, setCwd] = useState("");
  const policy = useQuery("policy.get", cwd ? { cwd } : {}, { everyMs: 5000 });
  const trust = (/** @type {string | null} */ revision) =>
    call("policy.trust", { cwd, revision }).then(policy.reload);
  /** @param {PolicyOverview} overview */
  function inForce({ layers }) {
    const rules = layers.flatMap(({ rules, author }) => rules.map((rule) => ruleRow(rule, author)));
    return html`
      ${layers.map(({ error }) => error && html`<${Notice} tone="bad">${error}<//>`)}
      <div class="list">${rules.length ? rules : html`<p class="muted">${t("No rules yet.")}</p>`}</div>
    `;
  }
  const file = policy.data;
  return html`
    <${Section} title=${t("Rules in force")} about=${t("Of all that match, the strictest wins.")}
      actions=${html`<${ProjectPicker} value=${cwd} onChange=${setCwd} />`}>
      <${Loaded} query=${policy}>${inForce}<//>
    <//>
    ${
      file &&
      html`
        <${Secrets} layers=${file.layers} />
        <${PolicyTrial} cwd=${cwd} />
        ${file.project && projectPolicy(file.project, trust)}
        <${Section} title=${t("Your policy")}>
          <${FileEditor} id="policy" file=${file} label="policy.toml" example=${EXAMPLE} onSaved=${policy.reload}
            read=${() => call("policy.get")} write=${(/** @type {any} */ changed) => call("policy.set", changed)} />
        <//>
      `
    }
  `;
}

/** @param {PolicyRule} rule @param {PolicyLayer["author"]} author */
function ruleRow({ decision, reason, sandbox, saved, command, ...keys }, author) {
  const { host, methods, paths, ...others } = keys;
  const request = [methods?.join(", "), host, paths?.join(", ")];
  const subject = [
    command && commandLine(command),
    host && (methods || paths ? request.filter(Boolean).join(" ") : `host ${host}`),
    ...Object.entries(others).map(([key, value]) => `${key} ${[value].flat().join(", ")}`),
  ];
  return html`<div class="row rule">
    <${Status} state=${decision} />
    <div class="grow">
      <code>${visible(subject.filter(Boolean).join(" · "))}</code>
      <small class="clip">${[reason, saved && t("From an approval")].filter(Boolean).join(" · ")}</small>
    </div>
    ${sandbox === false && html`<${Badge} tone="warn">${t("No sandbox")}<//>`}
    <small>${authorName(author)}</small>
  </div>`;
}

/** @param {{layers: PolicyLayer[]}} props */
function Secrets({ layers }) {
  const stored = useQuery("credentials.status", {}, { on: ["credentials."] }).data?.credentials;
  /** @param {BoundSecret} secret @param {PolicyLayer["author"]} author */
  function row({ name, hosts, header }, author) {
    const present = stored?.some((each) => each.name === name && each.present);
    return html`<article class="row wrap" aria-label=${name}>
      <div class="grow heading">
        <code>${name}</code><small class="clip">${[hosts.join(", "), header].filter(Boolean).join(" · ")}</small>
      </div>
      ${present && html`<${Badge} tone="good">${t("Stored")}<//>`}
      ${stored && !present && html`<${Button} onClick=${() => askForSecret(name)}>${t("Store it")}<//>`}
      <small>${authorName(author)}</small>
    </article>`;
  }
  const rows = layers.flatMap(({ secrets, author }) => secrets.map((each) => row(each, author)));
  return html`<${Section} title=${t("Secrets for requests")}
    about=${t("Commands get a stand-in. The real value goes only to these hosts.")}>
    <div class="list">
      ${rows.length ? rows : html`<p class="muted">${t("None yet. Add [[secrets]] with a name and hosts to your policy.")}</p>`}
    </div>
  <//>`;
}

/** @param {string} author */
function authorName(author) {
  /** @type {Record<string, string>} */
  const names = { administrator: t("Administrator"), user: t("You"), project: t("Project") };
  return names[author] ?? author;
}

/** @param {ProjectPolicy} project @param {(revision: string | null) => Promise<void>} trust */
function projectPolicy({ path, text, revision, trusted }, trust) {
  const button = html`<${Button} onClick=${() => trust(trusted ? null : revision)}>
    ${trusted ? t("Stop trusting it") : t("Trust it")}
  <//>`;
  return html`<${Section} title=${t("The project's policy")} about=${path} actions=${button}>
    <pre class="boxed" tabindex="0">${visible(text.replaceAll("\r\n", "\n"))}</pre>
  <//>`;
}
