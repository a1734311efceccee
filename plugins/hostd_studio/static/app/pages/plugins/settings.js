import { asTable, useConfig } from "../../core/config.js";
import { call, epoch, isKind } from "../../core/connection.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { same } from "../../core/merge.js";
import { useQuery } from "../../core/query.js";
import { EditorDialog } from "../../ui/editor.js";
import { SchemaFields } from "../../ui/schema-form.js";
import { Loaded } from "../../ui/states.js";

/** @import { Json } from "../../core/html.js" */
/** @import { Plugin, PluginSettings } from "../../core/protocol.js" */

/** A setting may be a secret, so no draft is kept. @param {{plugin: Plugin}} props */
export function SettingsDialog({ plugin: { name, isolation } }) {
  const described = useQuery("plugin.settings", { name });
  const configured = useConfig();
  /** @param {Json} [config] */
  function pick(config) {
    const { enabled: _enabled, path: _path, ...settings } = config?.plugins?.[name] ?? {};
    return settings;
  }
  const { read, write } = asTable(pick, (patch) => call("plugin.configure", { name, patch }));

  /**
   * Reloading Studio takes the connection that would have carried the answer.
   * @param {Json} value
   * @param {{value?: Json}} current
   */
  async function writeOwn(value, current) {
    try {
      await write(value, current);
    } catch (error) {
      if (!isKind(error, "disconnected")) throw error;
      await reconnected();
      if (!same((await read()).value, value)) throw error;
    }
  }

  const both = { ...described, data: configured.data && described.data };
  const form = (/** @type {Json} */ value, /** @type {(value: Json) => void} */ onChange) => html`
    <p class="muted">${t("An empty field takes the default. Saving reloads the plugin.")}</p>
    <${Loaded} query=${both}>
      ${(/** @type {PluginSettings} */ { schema }) =>
        html`<${SchemaFields} schema=${isolation === "process" ? withMemoryLimit(schema) : (schema ?? {})}
          value=${value} onChange=${onChange} />`}
    <//>
  `;
  return html`<${EditorDialog} title=${t("Settings of {name}", { name })} saved=${pick(configured.data?.config)}
    read=${read} write=${name === "studio" ? writeOwn : write}>${form}<//>`;
}

/** @param {Json | null} schema */
function withMemoryLimit(schema) {
  const description = t("Its worker is restarted if it uses more megabytes than this.");
  const memory_mb = { type: "integer", description };
  return { ...schema, properties: { ...schema?.properties, memory_mb } };
}

function reconnected() {
  return new Promise((resolve) => {
    const stop = epoch.watch(() => resolve(stop()));
  });
}
