import { useState } from "preact/hooks";
import { saveChanges, setConfig, useConfig } from "../../core/config.js";
import { call } from "../../core/connection.js";
import { duration } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { useDraft } from "../../core/store.js";
import { ChoiceFields, ModelInput } from "../../ui/choices.js";
import { Button, Select } from "../../ui/controls.js";
import { confirmFirst, Dialog, openDialog } from "../../ui/dialog.js";
import { bindings, Field, Form } from "../../ui/forms.js";
import { ICONS } from "../../ui/icons.js";
import { Section } from "../../ui/layout.js";
import { Badge, Loaded, Notice } from "../../ui/states.js";
import { toast } from "../../ui/toasts.js";

/** @import { Json } from "../../core/html.js" */
/** @import { Configuration, ModelProvider } from "../../core/protocol.js" */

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
    onClick=${() => openDialog(html`<${ProviderDialog} taken=${names} />`)}>${t("Add a provider")}<//>`;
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
  const [edits, setEdits] = useDraft("defaults", /** @type {Json | null} */ (null));
  const { text, choice } = bindings(edits ?? {}, setEdits, config);
  async function save() {
    await saveChanges([], config, edits ?? {});
    setEdits(null);
    toast(t("Saved"));
  }
  return html`<${Form} onSubmit=${save}
    actions=${html`<${Button} kind="primary" disabled=${!edits}>${t("Save")}<//>`}>
    <div class="columns">
      <${Field} label=${t("Provider")}>
        <${Select} options=${[["", t("Automatic")], ...providers]} ...${choice("model_provider")} />
      <//>
      <${Field} label=${t("Model")}><${ModelInput} placeholder=${t("Automatic")} ...${text("model")} /><//>
    </div>
    <div class="columns"><${ChoiceFields} choice=${choice} /></div>
  <//>`;
}

/** @param {{provider: ModelProvider, config: Json}} props */
function ProviderRow({ provider, config }) {
  const { name, base_url, configured, lacks_key, env_key } = provider;
  const inUse = name === config.model_provider;
  const [{ model }, setTrial] = useState({
    model: (inUse && config.model) || provider.model || "",
  });
  const [outcome, setOutcome] = useState(/** @type {{tone: string, text: string} | null} */ (null));
  async function test() {
    setOutcome(null);
    try {
      const { model: answered, seconds } = await call("model.test", {
        model: `${name}:${model.trim()}`,
      });
      const values = { model: answered, time: duration(seconds * 1000) };
      setOutcome({ tone: "good", text: t("{model} answered in {time}.", values) });
    } catch (error) {
      setOutcome({ tone: "bad", text: /** @type {Error} */ (error).message });
    }
  }
  const remove = () =>
    confirmFirst({
      title: t("Remove {name}?", { name }),
      text: t("Its entry leaves config.toml. Its key stays."),
      verb: t("Remove"),
      onSubmit: () => setConfig(["model_providers", name], null),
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
              onClick=${() => openDialog(html`<${ProviderDialog} provider=${provider} />`)}>${t("Edit")}<//>
          `
        }
        <input aria-label=${t("Model")} placeholder=${t("Model")} ...${bindings({ model }, setTrial).text("model")} />
        <${Button} onClick=${test} disabled=${lacks_key}>${t("Test")}<//>
      </div>
    </div>
    ${outcome && html`<${Notice} tone=${outcome.tone}>${outcome.text}<//>`}
  </article>`;
}

/** @param {{provider?: ModelProvider, taken?: string[]}} props */
function ProviderDialog({ provider, taken = [] }) {
  const [edits, setEdits] = useState(/** @type {Json} */ (provider ? {} : { wire_api: "chat" }));
  const { text, choice } = bindings(edits, setEdits, provider);
  async function save() {
    const { name = provider?.name, ...entry } = edits;
    if (taken.includes(name)) throw new Error(t("There is a provider of that name already."));
    await saveChanges(["model_providers", name], provider ?? {}, entry);
  }
  return html`<${Dialog} title=${provider?.name ?? t("Add a provider")} verb=${t("Save")} onSubmit=${save}>
    ${!provider && html`<${Field} label=${t("Name")}><input required pattern="[^:\\s]+" ...${text("name")} /><//>`}
    <${Field} label=${t("Base URL")}>
      <input required class="mono" placeholder="http://127.0.0.1:8080/v1" ...${text("base_url")} />
    <//>
    <${Field} label=${t("API")}><${Select} options=${WIRE_APIS} ...${choice("wire_api")} /><//>
    <${Field} label=${t("Name of its key")}
      hint=${t("A variable's name, not the key. Store the key itself under Credentials.")}>
      <input class="mono" pattern="[A-Za-z_]\\w*" placeholder="MY_API_KEY" ...${text("env_key")} />
    <//>
  <//>`;
}
