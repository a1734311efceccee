// A form made from the JSON schema of a plugin's settings.

import { useState } from "preact/hooks";
import { saveChanges, useConfig } from "../../core/config.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { Select } from "../../ui/controls.js";
import { Dialog } from "../../ui/dialog.js";
import { bindings, Field } from "../../ui/forms.js";
import { Loaded } from "../../ui/states.js";
import { toast } from "../../ui/toasts.js";

/** @import { Json } from "../../core/html.js" */

/** @param {{name: string}} props */
export function SettingsDialog({ name }) {
  const described = useQuery("plugin.settings", { name });
  const current = useConfig().data?.config.plugins?.[name] ?? {};
  const [edits, setEdits] = useState(/** @type {Record<string, string>} */ ({}));
  const fields = fieldsOf(described.data?.schema ?? {});
  const typed = Object.entries(current).map(([key, value]) => [key, asText(value)]);
  const { text, choice } = bindings(edits, setEdits, Object.fromEntries(typed));

  async function save() {
    const values = Object.entries(edits).map(([key, each]) => [
      key,
      parsed(each, fields[key], key),
    ]);
    await saveChanges(["plugins", name], current, Object.fromEntries(values));
    toast(t("Saved"));
  }

  /** @param {string} key @param {Json} field */
  function control(key, field) {
    const fallback = asText(field.default);
    const options = field.type === "boolean" ? [true, false] : field.enum;
    if (options) {
      const first = ["", fallback ? `${t("Default")} (${fallback})` : t("Default")];
      return html`<${Select} options=${[first, ...options.map(asText)]} ...${choice(key)} />`;
    }
    if (field.type !== "integer" && field.type !== "number") {
      return html`<input placeholder=${fallback} ...${text(key)} />`;
    }
    return html`<input type="number" step=${field.type === "integer" ? 1 : "any"}
      min=${field.minimum} max=${field.maximum} placeholder=${fallback} ...${text(key)} />`;
  }

  const form = () =>
    Object.entries(fields).map(
      ([key, field]) =>
        html`<${Field} label=${key} hint=${field.description}>${control(key, field)}<//>`,
    );
  return html`<${Dialog} title=${t("Settings of {name}", { name })} verb=${t("Save")} onSubmit=${save}>
    <p class="muted">${t("An empty field takes the default. Saving reloads the plugin.")}</p>
    <${Loaded} query=${described}>${form}<//>
  <//>`;
}

/** Each setting's schema, seen through a reference and an "or null". @param {Json} schema @returns {Json} */
function fieldsOf({ properties = {}, $defs = {} }) {
  const fields = Object.entries(properties).map(([key, field]) => {
    const kinds = (field.anyOf ?? [field]).filter(
      (/** @type {Json} */ each) => each.type !== "null",
    );
    const kind = kinds.length === 1 ? kinds[0] : {};
    return [key, { ...$defs[kind.$ref?.split("/").pop()], ...kind, ...field }];
  });
  return Object.fromEntries(fields);
}

/** @param {unknown} value */
function asText(value) {
  return typeof value === "string" ? value : value == null ? "" : JSON.stringify(value);
}

/** JSON, but a list of words may also be written with commas. @param {string} text @param {Json} field @param {string} key */
function parsed(text, { type, items }, key) {
  if (type === "string" || !text.trim()) return text.trim();
  if (items?.type === "string" && !text.trim().startsWith("[")) {
    return text
      .split(",")
      .map((word) => word.trim())
      .filter(Boolean);
  }
  try {
    return JSON.parse(text);
  } catch {
    if (!type) return text;
    throw new Error(t("{key} must be written as JSON.", { key }));
  }
}
