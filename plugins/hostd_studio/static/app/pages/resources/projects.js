// The MCP servers in projects' own files. None runs until the user has seen and trusted it.

import { useState } from "preact/hooks";
import { call } from "../../core/connection.js";
import { absolute, tilde, visible } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery, useSettled } from "../../core/query.js";
import { FolderInput, useFolders } from "../../ui/choices.js";
import { Button } from "../../ui/controls.js";
import { Dialog, openDialog } from "../../ui/dialog.js";
import { bindings, Checkbox, Field } from "../../ui/forms.js";
import { Section } from "../../ui/layout.js";
import { WordsInput } from "../../ui/schema-form.js";
import { Badge, Failure, Notice } from "../../ui/states.js";

/** @import { ProjectMcpServer } from "../../core/protocol.js" */

const RECENT = 10;

export function ProjectServers() {
  const folders = useFolders();
  const [typed, setTyped] = useState({ folder: "" });
  const wanted = useSettled(absolute(typed.folder));
  const picker = html`<${FolderInput} aria-label=${t("Project")} folders=${folders}
    ...${bindings(typed, setTyped).text("folder")} />`;
  return html`<${Section} title=${t("Projects' own servers")} actions=${picker}
    about=${t("Those of the latest sessions' folders, or of the folder that you name.")}>
    ${(wanted ? [wanted] : folders.slice(0, RECENT)).map(
      (cwd) => html`<${Project} key=${cwd} cwd=${cwd} named=${Boolean(wanted)} />`,
    )}
  <//>`;
}

/** @param {{cwd: string, named: boolean}} props */
function Project({ cwd, named }) {
  const { data, error, reload } = useQuery("mcp.project", { cwd }, { everyMs: 5000 });
  if (!data) return named && error && html`<${Failure} error=${error} />`;
  /** @param {ProjectMcpServer} server */
  function row(server) {
    const { name, path, trusted, allowed_hosts } = server;
    const review = () =>
      openDialog(html`<${TrustDialog} cwd=${cwd} server=${server} onDone=${reload} />`);
    const revoke = () => call("mcp.trust", { cwd, name, revision: null }).then(reload);
    return html`<article class="card row wrap" key="${path} ${name}" aria-label=${t("{name} in {path}", { name, path })}>
      <div class="grow heading">
        <div class="row">
          <strong class="clip">${name}</strong>
          <${Badge} tone=${trusted ? "good" : "warn"}>${trusted ? t("trusted") : t("waits for your trust")}<//>
        </div>
        <small class="clip mono">${[tilde(path), ...(trusted ? (allowed_hosts ?? []) : [])].join(" · ")}</small>
      </div>
      <${Button} kind=${trusted ? undefined : "primary"} onClick=${review}>${t("Review")}<//>
      ${trusted && html`<${Button} onClick=${revoke}>${t("Stop trusting it")}<//>`}
    </article>`;
  }
  return html`
    ${data.problems.map((problem) => html`<${Notice}>${problem}<//>`)}${data.servers.map(row)}
    ${named && !data.servers.length && html`<p class="muted">${t("This project has no servers of its own.")}</p>`}
  `;
}

/** @param {{cwd: string, server: ProjectMcpServer, onDone: () => void}} props */
function TrustDialog({ cwd, server, onDone }) {
  const { name, revision, entry, warnings, trusted, allowed_hosts } = server;
  const [grants, setGrants] = useState({
    allowed_hosts: (trusted && allowed_hosts) || undefined,
    sandbox: !(trusted && entry.command && !allowed_hosts),
  });
  const { choice, flag } = bindings(grants, setGrants);
  const trust = () => call("mcp.trust", { cwd, name, revision, ...grants }).finally(onDone);
  const hosts = html`<${Field} label=${t("Hosts that it may reach")} hint=${t("Names such as pypi.org, separated by commas. Not URLs.")}>
    <${WordsInput} ...${choice("allowed_hosts")} />
  <//>`;
  return html`<${Dialog} title=${t("Trust {name}?", { name })} verb=${t("Trust it")} onSubmit=${trust}>
    <p class="muted">${t("It serves this project's sessions, until its entry changes.")}</p>
    <pre class="boxed" tabindex="0">${visible(JSON.stringify(entry, null, 2))}</pre>
    ${warnings.length > 0 && html`<${Notice}>${warnings.join("\n")}<//>`}
    ${entry.command && html`<${Checkbox} label=${t("Run it in the sandbox")} ...${flag("sandbox")} />`}
    ${entry.command && (grants.sandbox ? hosts : html`<${Notice}>${t("It will run with all your rights.")}<//>`)}
  <//>`;
}
