import { call, isKind } from "../../core/connection.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { go } from "../../core/router.js";
import { ModelInput, useChoiceLooks } from "../../ui/choices.js";
import { Editor } from "../../ui/editor.js";
import { FileEditor } from "../../ui/file-editor.js";
import { SchemaFields } from "../../ui/schema-form.js";
import { Loaded } from "../../ui/states.js";
import { Allowed } from "./allowed.js";

/** @import { Json } from "../../core/html.js" */
/** @import { AgentOptions, AgentText } from "../../core/protocol.js" */
/** @import { Bound, Looks } from "../../ui/schema-form.js" */

export function NewAgent() {
  const write = (/** @type {Json} */ { name = "", ...preset }) =>
    call("agent.save", { name: name.trim(), preset, revision: 0 });
  return html`<${Editor} id="new-agent" saved=${{}} write=${write} verb=${t("Create")}
    onSaved=${(/** @type {Json} */ { name }) => go(["agents", name.trim()])}>${fields(true)}<//>`;
}

/** @param {{name: string, preset: Json}} props */
export function AgentEditor({ name, preset }) {
  const read = () =>
    call("agent.get", { name }).then(
      ({ preset, revision }) => ({ value: preset, revision }),
      (error) => (isKind(error, "not_found") ? { revision: 0 } : Promise.reject(error)),
    );
  const write = (/** @type {Json} */ preset, /** @type {Json} */ { revision }) =>
    call("agent.save", { name, preset, revision });
  return html`<${Editor} id="agent.${name}" saved=${preset} read=${read} write=${write}>${fields(false)}<//>`;
}

/** The file as text, which is the way to mend one that has an error. @param {{name: string}} props */
export function AgentFile({ name }) {
  const file = useQuery("agent.read", { name }, { on: ["agent."] });
  const editor = (/** @type {AgentText} */ shown) =>
    html`<${FileEditor} id="agent-file.${name}" file=${shown} label="${name}.toml"
      read=${() => call("agent.read", { name })} onSaved=${file.reload}
      write=${(/** @type {AgentText} */ changed) => call("agent.write", { name, ...changed })} />`;
  return html`<${Loaded} query=${file}>${editor}<//>`;
}

/** @param {boolean} isNew */
function fields(isNew) {
  return (/** @type {Json} */ value, /** @type {Bound["onChange"]} */ onChange) =>
    html`<${Fields} isNew=${isNew} value=${value} onChange=${onChange} />`;
}

/** @param {Bound & {isNew: boolean}} props */
function Fields({ isNew, ...bound }) {
  const options = useQuery("agent.options", {}, { on: ["plugin."] });
  const servers = useQuery("mcp.list", {}, { on: ["config."] }).data?.servers ?? [];
  const choices = useChoiceLooks();
  /** @param {AgentOptions} described */
  function form({ schema, tools }) {
    /** @type {Looks} */
    const looks = {
      name: isNew && {
        label: t("Name"),
        hint: t("Letters, digits, dots and dashes."),
        placeholder: "reviewer",
        wide: true,
      },
      description: { label: t("Description"), wide: true },
      instructions: {
        label: t("Instructions"),
        hint: t("The model reads these at the start of each turn."),
        rows: 8,
      },
      model: { label: t("Model"), control: modelInput },
      ...choices,
      tools: {
        view: (own) => html`<${Allowed} label=${t("Tools")} known=${tools} patterns ...${own} />`,
      },
      mcp_servers: {
        view: (own) => html`<${Allowed} label=${t("MCP servers")}
          known=${[...new Set(servers.map(({ name }) => name))]} ...${own} />`,
      },
      rules: { label: t("Rules"), add: t("Add a rule"), ...ruleLook() },
      budget: { label: t("Budget"), fields: budgetLooks() },
    };
    const properties = { name: { type: "string" }, ...schema.properties };
    return html`<${SchemaFields} schema=${{ ...schema, properties, required: ["name"] }} fields=${looks} ...${bound} />`;
  }
  return html`<${Loaded} query=${options}>${form}<//>`;
}

/** @param {Bound} bound */
function modelInput({ value = "", onChange }) {
  return html`<${ModelInput} placeholder=${t("Default")} value=${value}
    onInput=${(/** @type {any} */ event) => onChange(event.target.value.trim() || undefined)} />`;
}

function ruleLook() {
  const decisions = [
    ["allow", t("allow")],
    ["ask", t("ask")],
    ["deny", t("deny")],
  ];
  return {
    hint: t("Each names one thing: a command, a tool, a path or a host."),
    fields: /** @type {Looks} */ ({
      decision: { label: t("Decision"), options: decisions },
      command: { label: t("Command"), hint: "", placeholder: "git push" },
      tool: { label: t("Tool") },
      path: { label: t("Path") },
      host: { label: t("Host") },
      reason: { label: t("Reason") },
    }),
  };
}

/** @returns {Looks} */
function budgetLooks() {
  const fields = {
    tokens: { label: t("Tokens") },
    steps: { label: t("Steps") },
    seconds: { label: t("Seconds") },
    dollars: { label: t("US dollars") },
  };
  return { turn: { label: t("For each turn"), fields }, day: { label: t("For each day"), fields } };
}
