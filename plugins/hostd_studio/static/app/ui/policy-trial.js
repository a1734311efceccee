// Asks the Host what the rules would say, without running anything.

import { useState } from "preact/hooks";
import { html } from "../core/html.js";
import { t } from "../core/i18n.js";
import { useQuery, useSettled } from "../core/query.js";
import { Select } from "./controls.js";
import { bindings } from "./forms.js";
import { Section } from "./layout.js";
import { Badge, Loaded, Status, withCode } from "./states.js";

/** @import { Json } from "../core/html.js" */
/** @import { PolicyCheck } from "../core/protocol.js" */

/** @type {Record<string, string>} */
const EXAMPLES = {
  command: "git status && git push",
  tool: "shell",
  write: "src/main.py",
  read: "~/.ssh/config",
  host: "pypi.org",
  request: "POST https://api.github.com/repos/acme/app/issues",
};

/** @param {{cwd?: string, agent?: string}} props */
export function PolicyTrial({ cwd, agent }) {
  const [trial, setTrial] = useState({ kind: "command", subject: "", secret: "" });
  const { text, choice } = bindings(trial, setTrial);
  const layers = useQuery("policy.get", {}, { everyMs: 5000 }).data?.layers ?? [];
  const secrets = [...new Set(layers.flatMap((layer) => layer.secrets.map(({ name }) => name)))];
  const kinds = [
    ["command", t("Command")],
    ["tool", t("Tool")],
    ["write", t("Writing a path")],
    ["read", t("Reading a path")],
    ["host", t("Host")],
    ["request", t("Request")],
  ];
  const settled = useSettled(trial);
  const params = { cwd: cwd || undefined, agent, ...asParams(settled) };
  return html`<${Section} title=${t("Try the rules")} about=${t("Nothing is run. Only saved rules count.")}>
    <div class="row wrap">
      <${Select} label=${t("Kind")} options=${kinds} ...${choice("kind")} />
      <input class="mono grow heading" aria-label=${t("What to try")} placeholder=${EXAMPLES[trial.kind]} ...${text("subject")} />
      ${
        trial.kind === "request" &&
        html`<${Select} label=${t("Secret")} options=${[["", t("With no secret")], ...secrets]} ...${choice("secret")} />`
      }
    </div>
    ${settled.subject.trim() && html`<${Verdict} params=${params} />`}
  <//>`;
}

/** @param {{kind: string, subject: string, secret: string}} trial */
function asParams({ kind, subject, secret }) {
  if (kind === "read" || kind === "write") return { path: subject.trim(), access: kind };
  return { [kind]: subject.trim(), secret: (kind === "request" && secret) || undefined };
}

/** @param {{params: Json}} props */
function Verdict({ params }) {
  const refresh = { on: ["agent.", "config.", "plugin."], everyMs: 2000, exact: true };
  const view = (/** @type {PolicyCheck} */ { decision, reason, sandboxed }) =>
    html`<div class="row" role="status">
      <${Status} state=${decision} /><span class="grow">${withCode(reason)}</span>
      ${params.command && !sandboxed && html`<${Badge} tone="warn">${t("No sandbox")}<//>`}
    </div>`;
  return html`<${Loaded} query=${useQuery("policy.check", params, refresh)}>${view}<//>`;
}
