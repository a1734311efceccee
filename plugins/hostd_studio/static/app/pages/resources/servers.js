import { useState } from "preact/hooks";
import { call } from "../../core/connection.js";
import { tilde, withoutEscapes } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { Button } from "../../ui/controls.js";
import { confirmFirst, openDialog } from "../../ui/dialog.js";
import { ICONS } from "../../ui/icons.js";
import { Disclosure, Section } from "../../ui/layout.js";
import { Badge, Empty, Loaded, Notice, Status } from "../../ui/states.js";
import { EntryDialog } from "./entry.js";
import { askForServers, ImportReport } from "./importing.js";
import { Login } from "./login.js";
import { ProjectServers } from "./projects.js";

/** @import { McpLog, McpServer } from "../../core/protocol.js" */

const POLL = { everyMs: 1000, on: ["config."] };

export function Servers() {
  const listed = useQuery("mcp.list", {}, POLL);
  const [imported, setImported] = useState(
    /** @type {import("./importing.js").Imported | null} */ (null),
  );
  const add = html`<${Button} kind="primary" icon=${ICONS.plus}
    onClick=${() => askForServers(setImported)}>${t("Add servers")}<//>`;
  const list = (/** @type {{servers: McpServer[]}} */ { servers }) =>
    servers.length
      ? servers.map((server) => html`<${ServerCard} key=${server.id} server=${server} />`)
      : html`<${Empty} icon=${ICONS.tool} title=${t("No MCP servers yet")}>
          ${t("Paste the configuration from a server's README, or from another client.")}
        <//>`;
  return html`
    ${imported && html`<${ImportReport} imported=${imported} onChange=${setImported} />`}
    <${Section} title=${t("MCP servers")} actions=${add} about=${t("Each runs once, and serves every session.")}>
      <${Loaded} query=${listed}>${list}<//>
    <//>
    <${ProjectServers} />
  `;
}

/** @param {{server: McpServer}} props */
function ServerCard({ server }) {
  const { id, name, origin, project, state, error, target, warnings, tools, skipped } = server;
  const off = state === "disabled";
  const configured = origin === "config";
  const toggle = () => call("mcp.configure", { name, patch: { enabled: off } });
  const edit = () => openDialog(html`<${EntryDialog} name=${name} />`);
  const remove = () =>
    confirmFirst({
      title: t("Remove {name}?", { name }),
      text: t(
        "The server stops. Its entry, its login and the secrets that came with it are deleted.",
      ),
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
        ${project && html`<small class="clip">${t("Only in {project}", { project: tilde(project) })}</small>`}
      </div>
      <div class="row">
        ${
          configured &&
          html`
            <${Button} kind="quiet" onClick=${edit}>${t("Edit")}<//>
            <${Button} onClick=${toggle}>${off ? t("Enable") : t("Disable")}<//>
          `
        }
        <${Button} icon=${ICONS.reload} label=${t("Restart")} disabled=${off}
          onClick=${() => call("mcp.restart", { name: id })} />
        ${configured && html`<${Button} icon=${ICONS.trash} label=${t("Remove")} onClick=${remove} />`}
      </div>
    </header>
    ${state === "needs_login" ? html`<${Login} name=${id} />` : error && html`<${Notice} tone="bad">${error}<//>`}
    ${problems.length > 0 && html`<${Notice}>${problems.join("\n")}<//>`}
    <div>
      ${tools.length > 0 && html`<${Disclosure} summary="${t("Tools")} (${tools.length})">${toolList}<//>`}
      <${Disclosure} summary=${t("Log")}>${() => html`<${Log} name=${id} />`}<//>
    </div>
  </article>`;
}

/** @param {{name: string}} props */
function Log({ name }) {
  const log = (/** @type {McpLog} */ { lines }) =>
    html`<pre class="boxed" tabindex="0">${withoutEscapes(lines.join("\n")) || t("Nothing is logged yet.")}</pre>`;
  return html`<${Loaded} query=${useQuery("mcp.logs", { name }, POLL)}>${log}<//>`;
}
