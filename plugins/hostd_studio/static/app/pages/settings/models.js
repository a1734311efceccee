import { useState } from "preact/hooks";
import { asTable, useConfig } from "../../core/config.js";
import { call } from "../../core/connection.js";
import { duration } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { ChoiceFields, ModelInput } from "../../ui/choices.js";
import { Button, Select } from "../../ui/controls.js";
import { confirmFirst, openDialog } from "../../ui/dialog.js";
import { Editor, EditorDialog } from "../../ui/editor.js";
import { bindings, Field } from "../../ui/forms.js";
import { ICONS } from "../../ui/icons.js";
import { Section } from "../../ui/layout.js";
import { SchemaFields } from "../../ui/schema-form.js";
import { Badge, Failure, Loaded, Notice } from "../../ui/states.js";

/** @import { Json } from "../../core/html.js" */
/** @import { Configuration, ModelProvider } from "../../core/protocol.js" */

const DEFAULTS = ["model_provider", "model", "runtime", "approval_policy", "sandbox_mode"];
const WIRE_APIS = [
  ["responses", "OpenAI Responses"],
  ["chat", "OpenAI Chat Completions"],
  ["anthropic", "Anthropic Messages"],
];

export function Models() {
  const settings = useConfig();
  /** @type {ModelProvider[]} */
  const providers =
    useQuery("model.providers", {}, { on: ["config.", "credentials."] }).data?.providers ?? [];
  const names = providers.map(({ name }) => name);
  const add = html`<${Button} icon=${ICONS.plus}
    onClick=${() => openDialog(html`<${NewProvider} />`)}>${t("Add a provider")}<//>`;
  const view = (/** @type {Configuration} */ { config }) => html`
    <${Section} title=${t("Defaults")} about=${t("For sessions and agents that do not choose.")}>
      <div class="card"><${Defaults} config=${config} providers=${names} /></div>
    <//>
    <${Section} title=${t("Providers")} actions=${add} about=${t("A test sends one short request.")}>
      <div class="list">
        ${providers.map((each) => html`<${ProviderRow} key=${each.name} provider=${each} config=${config} />`)}
      </div>
    <//>
  `;
  return html`<${Loaded} query=${settings}>${view}<//>`;
}

/** @param {{config: Json, providers: string[]}} props */
function Defaults({ config, providers }) {
  const pick = (/** @type {Json} */ table) =>
    Object.fromEntries(DEFAULTS.filter((key) => table[key]).map((key) => [key, table[key]]));
  /** @param {Json} value @param {(value: Json) => void} onChange */
  function form(value, onChange) {
    const { text, choice } = bindings(value, (changed) => onChange(pick(changed)));
    return html`
      <div class="columns">
        <${Field} label=${t("Provider")}>
          <${Select} options=${[["", t("Automatic")], ...providers]} ...${choice("model_provider")} />
        <//>
        <${Field} label=${t("Model")}><${ModelInput} placeholder=${t("Automatic")} ...${text("model")} /><//>
      </div>
      <div class="columns"><${ChoiceFields} choice=${choice} /></div>
    `;
  }
  return html`<${Editor} id="defaults" saved=${pick(config)}
    ...${asTable(pick, (patch) => call("config.update", { patch }))}>${form}<//>`;
}

/** @param {{provider: ModelProvider, config: Json}} props */
function ProviderRow({ provider, config }) {
  const { name, base_url, configured, lacks_key, env_key } = provider;
  const inUse = name === config.model_provider;
  const [{ model }, setTrial] = useState({
    model: (inUse && config.model) || provider.model || "",
  });
  const [outcome, setOutcome] = useState(/** @type {{answer?: string, error?: any}} */ ({}));
  async function test() {
    setOutcome({});
    try {
      const { model: answered, seconds } = await call("model.test", {
        model: `${name}:${model.trim()}`,
      });
      const values = { model: answered, time: duration(seconds * 1000) };
      setOutcome({ answer: t("{model} answered in {time}.", values) });
    } catch (error) {
      setOutcome({ error });
    }
  }
  const remove = () =>
    confirmFirst({
      title: t("Remove {name}?", { name }),
      text: t("Its entry leaves config.toml. Its key stays."),
      verb: t("Remove"),
      onSubmit: () => patchProvider(name, null),
    });
  return html`<article class="stack" aria-label=${name}>
    <div class="row wrap">
      <div class="grow heading">
        <div class="row">
          <strong class="clip">${name}</strong>
          ${inUse && html`<${Badge} tone="good">${t("Default")}<//>`}
          ${lacks_key && html`<${Badge}>${t("needs {name}", { name: env_key ?? "" })}<//>`}
        </div>
        <small class="clip mono">${base_url || t("On this machine")}</small>
      </div>
      <div class="row trial">
        ${
          configured &&
          html`
            <${Button} kind="quiet" icon=${ICONS.trash} label=${t("Remove")} onClick=${remove} />
            <${Button} kind="quiet"
              onClick=${() => openDialog(html`<${ProviderEditor} name=${name} saved=${config.model_providers[name]} />`)}>${t("Edit")}<//>
          `
        }
        <input aria-label=${t("Model")} placeholder=${t("Model")} ...${bindings({ model }, setTrial).text("model")} />
        <${Button} onClick=${test} disabled=${lacks_key}>${t("Test")}<//>
      </div>
    </div>
    ${outcome.answer && html`<${Notice} tone="good">${outcome.answer}<//>`}
    ${outcome.error && html`<${Failure} error=${outcome.error} />`}
  </article>`;
}

function NewProvider() {
  async function write(/** @type {Json} */ { id, ...entry }) {
    if (/[:\s]/.test(id)) throw new Error(t("A provider's name has no spaces or colons."));
    const { providers } = await call("model.providers");
    if (providers.some(({ name }) => name === id)) {
      throw new Error(t("There is a provider of that name already."));
    }
    await patchProvider(id, entry);
  }
  return html`<${EditorDialog} title=${t("Add a provider")} saved=${{ wire_api: "chat" }} write=${write}>
    ${providerForm(true)}
  <//>`;
}

/** @param {{name: string, saved: Json}} props */
function ProviderEditor({ name, saved }) {
  const table = asTable(
    (config) => config.model_providers?.[name],
    (patch) => patchProvider(name, patch),
  );
  return html`<${EditorDialog} title=${name} saved=${saved} ...${table}>${providerForm(false)}<//>`;
}

/** @param {boolean} isNew */
function providerForm(isNew) {
  return (/** @type {Json} */ value, /** @type {(value: Json) => void} */ onChange) =>
    html`<${ProviderFields} isNew=${isNew} value=${value} onChange=${onChange} />`;
}

/** @param {import("../../ui/schema-form.js").Bound & {isNew: boolean}} props */
function ProviderFields({ isNew, ...bound }) {
  const fields = {
    id: isNew && { label: t("Name"), wide: true },
    base_url: { label: t("Base URL"), placeholder: "http://127.0.0.1:8080/v1", wide: true },
    wire_api: { label: t("API"), options: WIRE_APIS, wide: true },
    env_key: { view: keyName },
  };
  const form = (/** @type {Json} */ { schema: { $defs } }) => {
    const properties = { id: { type: "string" }, ...$defs.ProviderConfig.properties };
    const schema = { $defs, properties, required: isNew ? ["id", "base_url"] : [] };
    return html`<${SchemaFields} schema=${schema} fields=${fields} ...${bound} />`;
  };
  return html`<${Loaded} query=${useQuery("config.schema")}>${form}<//>`;
}

/** Its pattern keeps a pasted key out of config.toml. @param {import("../../ui/schema-form.js").Bound} bound */
function keyName({ value = "", onChange }) {
  const hint = t("A variable's name, not the key. Store the key itself under Credentials.");
  return html`<${Field} label=${t("Name of its key")} hint=${hint}>
    <input class="mono" pattern="[A-Za-z_]\\w*" title=${hint} placeholder="MY_API_KEY" value=${value}
      onInput=${(/** @type {any} */ event) => onChange(event.target.value || undefined)} />
  <//>`;
}

/** @param {string} name @param {Json | null} patch */
function patchProvider(name, patch) {
  return call("config.update", { patch: { model_providers: { [name]: patch } } });
}
