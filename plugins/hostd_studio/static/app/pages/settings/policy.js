import { useState } from "preact/hooks";
import { call } from "../../core/connection.js";
import { commandLine, visible } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery, useSettled } from "../../core/query.js";
import { ProjectPicker } from "../../ui/choices.js";
import { Button, Select } from "../../ui/controls.js";
import { FileEditor } from "../../ui/file-editor.js";
import { bindings } from "../../ui/forms.js";
import { Section } from "../../ui/layout.js";
import { Badge, Loaded, Notice, Status, sentence } from "../../ui/states.js";

/** @import { Json } from "../../core/html.js" */
/** @import { PolicyCheck, PolicyOverview, ProjectPolicy } from "../../core/protocol.js" */

const SUBJECTS = [
  ...["command", "line", "tool", "group", "path", "folder", "secret"],
  ...["host", "methods", "paths", "operations"],
];
const EXAMPLE =
  '[[rules]]\ncommand = ["npm", "publish"]\ndecision = "deny"\nreason = "Releases go through CI."';

export function Policy() {
  const [cwd, setCwd] = useState("");
  const place = cwd ? { cwd } : {};
  const policy = useQuery("policy.get", place, { everyMs: 5000 });
  /** @param {PolicyOverview} file */
  function view(file) {
    const rules = file.layers.flatMap(({ rules, author }) =>
      rules.map((rule) => ruleRow(rule, author)),
    );
    const trust = (/** @type {string | null} */ revision) =>
      call("policy.trust", { cwd, revision }).then(policy.reload);
    return html`
      <${Section} title=${t("Rules in force")} about=${t("Of all that match, the strictest wins.")}
        actions=${html`<${ProjectPicker} value=${cwd} onChange=${setCwd} />`}>
        ${file.layers.map(({ error }) => error && html`<${Notice} tone="bad">${error}<//>`)}
        <div class="list">${rules.length ? rules : html`<p class="muted">${t("No rules yet.")}</p>`}</div>
      <//>
      <${Trial} place=${place} revision=${file.revision} />
      ${file.project && projectPolicy(file.project, trust)}
      <${Section} title=${t("Your policy")}>
        <${FileEditor} id="policy" file=${file} read=${() => call("policy.get")}
          write=${(/** @type {any} */ changed) => call("policy.set", changed)} label="policy.toml" example=${EXAMPLE} onSaved=${policy.reload} />
      <//>
    `;
  }
  return html`<${Loaded} query=${policy}>${view}<//>`;
}

/** @param {Json} rule @param {string} author */
function ruleRow(rule, author) {
  const subjects = SUBJECTS.filter((key) => rule[key]).map((key) =>
    key === "command" ? commandLine(rule[key]) : `${key} ${rule[key]}`,
  );
  const authors = { administrator: t("Administrator"), user: t("You"), project: t("Project") };
  return html`<div class="row rule">
    <${Status} state=${rule.decision} />
    <div class="grow">
      <code>${visible(subjects.join(", "))}</code>
      <small class="clip">${[rule.reason, rule.project].filter(Boolean).join(" · ")}</small>
    </div>
    ${rule.sandbox === false && html`<${Badge} tone="warn">${t("No sandbox")}<//>`}
    <small>${/** @type {Json} */ (authors)[author] ?? author}</small>
  </div>`;
}

/** @param {ProjectPolicy} project @param {(revision: string | null) => Promise<void>} trust */
function projectPolicy({ path, text, revision, trusted }, trust) {
  const button = html`<${Button} onClick=${() => trust(trusted ? null : revision)}>
    ${trusted ? t("Stop trusting it") : t("Trust it")}
  <//>`;
  return html`<${Section} title=${t("The project's policy")} about=${path} actions=${button}>
    <pre class="boxed">${visible(text.replaceAll("\r\n", "\n"))}</pre>
  <//>`;
}

/** @param {{place: Json, revision: unknown}} props */
function Trial({ place, revision }) {
  const [trial, setTrial] = useState({ kind: "command", subject: "" });
  const { text, choice } = bindings(trial, setTrial);
  const { kind, subject } = useSettled(trial);
  const kinds = [
    ["command", t("Command")],
    ["tool", t("Tool")],
    ["path", t("Path")],
    ["host", t("Host")],
  ];
  return html`<${Section} title=${t("Try the rules")} about=${t("Nothing is run.")}>
    <div class="row">
      <${Select} label=${t("Kind")} options=${kinds} ...${choice("kind")} />
      <input class="mono grow" aria-label=${t("What to try")} placeholder="git status && git push" ...${text("subject")} />
    </div>
    ${subject.trim() && html`<${Verdict} key=${revision} params=${{ ...place, [kind]: subject }} />`}
  <//>`;
}

/** @param {{params: Json}} props */
function Verdict({ params }) {
  const view = (/** @type {PolicyCheck} */ { decision, reason }) =>
    html`<div class="row" role="status"><${Status} state=${decision} /><span class="grow">${sentence(reason ?? "")}</span></div>`;
  return html`<${Loaded} query=${useQuery("policy.check", params)}>${view}<//>`;
}
