import { useState } from "preact/hooks";
import { setConfig } from "../../core/config.js";
import { call } from "../../core/connection.js";
import { withoutEscapes } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { Button } from "../../ui/controls.js";
import { confirmFirst, Dialog, openDialog } from "../../ui/dialog.js";
import { bindings, Checkbox } from "../../ui/forms.js";
import { ICONS } from "../../ui/icons.js";
import { Disclosure, Section } from "../../ui/layout.js";
import { Badge, Empty, Loaded, Notice, Status } from "../../ui/states.js";
import { toast } from "../../ui/toasts.js";

/** @import { McpLog, McpServer } from "../../core/protocol.js" */

const POLL = { everyMs: 1000, on: ["config."] };
const EXAMPLE = JSON.stringify(
  { mcpServers: { github: { command: "github-mcp-server", args: ["stdio"] } } },
  null,
  2,
);

export function Servers() {
  const listed = useQuery("mcp.list", {}, POLL);
  const add = html`<${Button} kind="primary" icon=${ICONS.plus}
    onClick=${() => openDialog(html`<${ImportDialog} />`)}>${t("Add servers")}<//>`;
  const list = (/** @type {{servers: McpServer[]}} */ { servers }) =>
    servers.length
      ? servers.map((server) => html`<${ServerCard} key=${server.name} server=${server} />`)
      : html`<${Empty} icon=${ICONS.tool} title=${t("No MCP servers yet")}>
          ${t("Paste the configuration from a server's README, or from another client.")}
        <//>`;
  return html`<${Section} title=${t("MCP servers")} actions=${add}
    about=${t("Each runs once, and serves every session.")}>
    <${Loaded} query=${listed}>${list}<//>
  <//>`;
}

/** What is pasted often holds a token, so it is not kept as a draft. */
function ImportDialog() {
  const [request, setRequest] = useState({ text: "", replace: false });
  const { text, flag } = bindings(request, setRequest);
  async function add() {
    const { servers } = await call("mcp.import", request);
    const refused = servers.filter(({ state }) => state === "skipped");
    if (refused.length)
      throw new Error(refused.map(({ name, error }) => `${name}: ${error}`).join("\n"));
    toast(t("Added {names}", { names: servers.map(({ name }) => name).join(", ") }));
  }
  return html`<${Dialog} title=${t("Add servers")} verb=${t("Add")} onSubmit=${add}>
    <p class="muted">${t("Paste the configuration from a server's README, or from another client.")}</p>
    <textarea class="mono" rows="11" required aria-label=${t("Configuration")} placeholder=${EXAMPLE} ...${text("text")} />
    <${Checkbox} label=${t("Replace servers of the same name")} ...${flag("replace")} />
  <//>`;
}

/** @param {{server: McpServer}} props */
function ServerCard({ server: { name, state, error, target, warnings, tools, skipped } }) {
  const off = state === "disabled";
  const toggle = () => setConfig(["mcp_servers", name, "enabled"], off ? null : false);
  const remove = () =>
    confirmFirst({
      title: t("Remove {name}?", { name }),
      text: t("The server stops, and its entry leaves config.toml."),
      verb: t("Remove"),
      onSubmit: () => call("mcp.remove", { name }),
    });
  const problems = [...warnings, ...Object.entries(skipped).map((pair) => pair.join(": "))];
  const toolList = () => html`<dl class="catalogue">
    ${tools.map(
      (tool) => html`
        <dt><code>${tool.name}</code> ${tool.read_only && html`<${Badge}>${t("Read only")}<//>`}</dt>
        <dd>${tool.description}</dd>
      `,
    )}
  </dl>`;
  return html`<article class="card stack" aria-label=${name}>
    <header class="row wrap">
      <div class="grow heading">
        <div class="row"><strong class="clip">${name}</strong><${Status} state=${state} /></div>
        <small class="clip mono" title=${target}>${target}</small>
      </div>
      <div class="row">
        <${Button} onClick=${toggle}>${off ? t("Enable") : t("Disable")}<//>
        <${Button} icon=${ICONS.reload} label=${t("Restart")} disabled=${off}
          onClick=${() => call("mcp.restart", { name })} />
        <${Button} icon=${ICONS.trash} label=${t("Remove")} onClick=${remove} />
      </div>
    </header>
    ${error && html`<${Notice} tone="bad">${error}<//>`}
    ${problems.length > 0 && html`<${Notice}>${problems.join("\n")}<//>`}
    <div>
      ${tools.length > 0 && html`<${Disclosure} summary="${t("Tools")} (${tools.length})">${toolList}<//>`}
      <${Disclosure} summary=${t("Log")}>${() => html`<${Log} name=${name} />`}<//>
    </div>
  </article>`;
}

/** @param {{name: string}} props */
function Log({ name }) {
  const log = (/** @type {McpLog} */ { lines }) =>
    html`<pre class="boxed">${withoutEscapes(lines.join("\n")) || t("Nothing is logged yet.")}</pre>`;
  return html`<${Loaded} query=${useQuery("mcp.logs", { name }, POLL)}>${log}<//>`;
}
