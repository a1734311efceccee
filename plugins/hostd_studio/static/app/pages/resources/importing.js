// Adding MCP servers from pasted text, and what became of each.

import { useState } from "preact/hooks";
import { call } from "../../core/connection.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { Button } from "../../ui/controls.js";
import { Dialog, openDialog } from "../../ui/dialog.js";
import { bindings, Checkbox } from "../../ui/forms.js";
import { Section } from "../../ui/layout.js";
import { Badge, Notice } from "../../ui/states.js";

/** @import { McpImport } from "../../core/protocol.js" */
/** @typedef {McpImport & {text: string}} Imported */

const EXAMPLE = JSON.stringify(
  { mcpServers: { github: { command: "github-mcp-server", args: ["stdio"] } } },
  null,
  2,
);

/** @param {(imported: Imported) => void} onImported @param {string} [text] */
export function askForServers(onImported, text = "") {
  openDialog(html`<${ImportDialog} pasted=${text} onImported=${onImported} />`);
}

/**
 * What is pasted often holds a token, so it is not kept as a draft.
 * @param {{pasted: string, onImported: (imported: Imported) => void}} props
 */
function ImportDialog({ pasted, onImported }) {
  const [request, setRequest] = useState({ text: pasted, replace: false });
  const { text, flag } = bindings(request, setRequest);
  const add = async () =>
    onImported({ ...(await call("mcp.import", request)), text: request.text });
  return html`<${Dialog} title=${t("Add servers")} verb=${t("Add")} onSubmit=${add}>
    <p class="muted">${t("Paste the configuration from a server's README, or from another client.")}</p>
    <textarea class="mono" rows="11" required aria-label=${t("Configuration")} placeholder=${EXAMPLE} ...${text("text")} />
    <${Checkbox} label=${t("Replace servers of the same name")} ...${flag("replace")} />
  <//>`;
}

/** @param {{imported: Imported, onChange: (imported: Imported | null) => void}} props */
export function ImportReport({ imported: { servers, text }, onChange }) {
  const incomplete = servers.some(({ state, warnings }) => state === "skipped" || warnings.length);
  const actions = html`
    ${incomplete && html`<${Button} onClick=${() => askForServers(onChange, text)}>${t("Edit the pasted text")}<//>`}
    <${Button} kind="quiet" onClick=${() => onChange(null)}>${t("Hide")}<//>
  `;
  return html`<${Section} title=${t("What was added")} actions=${actions}>
    <div class="list">${servers.map(outcome)}</div>
  <//>`;
}

/** @param {McpImport["servers"][number]} server */
function outcome(server) {
  const { name, state, error, warnings } = server;
  const skipped = state === "skipped";
  const secrets = "secrets" in server ? server.secrets.join(", ") : "";
  return html`<div class="stack" key=${name}>
    <div class="row">
      <strong class="clip">${name}</strong>
      <${Badge} tone=${skipped ? "bad" : "good"}>${skipped ? t("not added") : t("added")}<//>
    </div>
    ${skipped && html`<${Notice} tone="bad">${error}<//>`}
    ${warnings.length > 0 && html`<${Notice}>${warnings.join("\n")}<//>`}
    ${secrets && html`<small>${t("Moved to Settings, Credentials: {secrets}", { secrets })}</small>`}
  </div>`;
}
