import { call } from "../../core/connection.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { go, link } from "../../core/router.js";
import { Button } from "../../ui/controls.js";
import { confirmFirst } from "../../ui/dialog.js";
import { draftOf } from "../../ui/editor.js";
import { ICONS } from "../../ui/icons.js";
import { Section, Sheet, Tabbed } from "../../ui/layout.js";
import { PolicyTrial } from "../../ui/policy-trial.js";
import { Badge, Empty, Loaded, Notice } from "../../ui/states.js";
import { AgentEditor, AgentFile, NewAgent } from "./editor.js";
import { Revisions } from "./revisions.js";

/** @import { Route } from "../../core/router.js" */
/** @import { Agents as Listed, AgentSummary } from "../../core/protocol.js" */

const REFRESH = { on: ["agent."] };

/** @type {import("../index.js").Page} */
export const page = {
  id: "agents",
  title: () => t("Agents"),
  icon: "M5 8h14v11H5zM12 8V4M9.5 13v1M14.5 13v1M2 12v3M22 12v3",
  needs: ["agent.list"],
  View: Agents,
};

/** @param {Route} route */
function Agents({ path: [name, tab], query }) {
  const listed = useQuery("agent.list", {}, REFRESH);
  const agents = listed.data?.agents ?? [];
  if (name) {
    const view = (/** @type {Listed} */ { deleted }) =>
      html`<${Agent} key=${name} name=${name} tab=${tab} deleted=${deleted.includes(name)}
        problem=${agents.find((agent) => agent.name === name)?.error} />`;
    return html`<${Loaded} query=${listed}>${view}<//>`;
  }
  if (query.has("new")) {
    return html`<${Sheet} title=${t("New agent")} back=${link(["agents"])}>
      <${NewAgent} />
    <//>`;
  }
  const create = html`<${Button} kind="primary" icon=${ICONS.plus}
    onClick=${() => go(["agents"], { new: "" })}>${t("New agent")}<//>`;
  const list = () =>
    agents.length
      ? html`<div class="tiles">${agents.map(tile)}</div>`
      : html`<${Empty} icon=${page.icon} title=${t("No agents yet")}>
          ${t("Make one for a job that you repeat, such as a reviewer that may only read.")}
        <//>`;
  return html`<${Sheet} title=${page.title()} actions=${create}
    about=${t("Named presets of instructions, model, tools and limits.")}>
    <${Loaded} query=${listed}>${list}<//>
    ${deletedAgents(listed.data?.deleted ?? [])}
  <//>`;
}

/** @param {string[]} names */
function deletedAgents(names) {
  if (!names.length) return null;
  return html`<${Section} title=${t("Deleted agents")} about=${t("Their revisions are kept, and can be restored.")}>
    <div class="list">${names.map((name) => html`<a href=${link(["agents", name, "revisions"])}>${name}</a>`)}</div>
  <//>`;
}

/** @param {AgentSummary} agent */
function tile({ name, description, revision, error }) {
  return html`<a class="card stack" key=${name} href=${link(["agents", name])}>
    <span class="row">
      <span class="avatar" aria-hidden="true">${[...name][0]}</span>
      <strong class="grow clip">${name}</strong>
      <${Badge} tone=${error ? "bad" : "plain"}>
        ${error ? t("has an error") : t("Revision {revision}", { revision })}
      <//>
    </span>
    <span class="muted">${description || t("No description")}</span>
  </a>`;
}

/** @param {{name: string, tab?: string, deleted: boolean, problem?: string}} props */
function Agent({ name, tab, deleted, problem }) {
  const agent = useQuery("agent.get", { name }, REFRESH);
  const remove = () =>
    confirmFirst({
      title: t("Delete {name}?", { name }),
      text: t("Its sessions cannot go on without it. Its revisions are kept."),
      verb: t("Delete"),
      onSubmit: () => call("agent.delete", { name }).then(() => go(["agents"])),
    });
  const actions = html`
    <${Button} icon=${ICONS.play} onClick=${() => go(["sessions"], { agent: name })}>${t("Try it out")}<//>
    <${Button} icon=${ICONS.trash} label=${t("Delete")} onClick=${remove} />
  `;
  // A draft stays within reach when its agent is deleted. Saving it makes the agent again.
  const preset = agent.data?.preset ?? draftOf(`agent.${name}`).value?.base;
  const editor = preset
    ? html`<${AgentEditor} name=${name} preset=${preset} />`
    : html`<${Loaded} query=${agent} />`;
  const views = [
    Boolean(preset || !(deleted || problem)) && ["edit", t("Edit"), editor],
    !deleted && ["file", t("The file"), html`<${AgentFile} name=${name} />`],
    !deleted && ["rules", t("Try the rules"), html`<${PolicyTrial} agent=${name} />`],
    ["revisions", t("Revisions"), html`<${Revisions} name=${name} deleted=${deleted} />`],
  ];
  return html`<${Sheet} title=${name} back=${link(["agents"])} actions=${!deleted && actions}>
    ${deleted && html`<${Notice}>${t("This agent has been deleted. Restore a revision to bring it back.")}<//>`}
    ${problem && html`<${Notice} tone="bad">${problem}<//>`}
    <${Tabbed} base=${["agents", name]} chosen=${tab} views=${views} />
  <//>`;
}
