import { asTable, useConfig } from "../../core/config.js";
import { call } from "../../core/connection.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { EditorDialog } from "../../ui/editor.js";
import { SchemaFields } from "../../ui/schema-form.js";
import { Loaded } from "../../ui/states.js";

/** @import { Json } from "../../core/html.js" */

/** A server's entry in config.toml. @param {{name: string}} props */
export function EntryDialog({ name }) {
  const described = useQuery("mcp.schema");
  const configured = useConfig();
  const pick = (/** @type {Json | undefined} */ config) => config?.mcp_servers?.[name];
  const fields = {
    command: { label: t("Command"), wide: true },
    args: { label: t("Arguments"), wide: true },
    url: { label: "URL", wide: true },
    env: {
      label: t("Variables"),
      hint: t("Keep a secret under Settings, Credentials, and write {reference} here.", {
        reference: `\${NAME}`,
      }),
    },
  };
  const form = (/** @type {Json} */ value, /** @type {(value: Json) => void} */ onChange) =>
    html`<${Loaded} query=${{ ...described, data: configured.data && described.data }}>
      ${(/** @type {Json} */ { schema }) =>
        html`<${SchemaFields} schema=${schema} fields=${fields} value=${value} onChange=${onChange} />`}
    <//>`;
  return html`<${EditorDialog} title=${t("Settings of {name}", { name })} saved=${pick(configured.data?.config) ?? {}}
    ...${asTable(pick, (patch) => call("mcp.configure", { name, patch }))}>${form}<//>`;
}
