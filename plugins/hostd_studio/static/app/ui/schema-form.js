// Fields made from a JSON schema. Every key of the schema or of the value gets one, so nothing
// that is stored is hidden. The Host judges the values; a field only turns text into JSON.

import { useState } from "preact/hooks";
import { html } from "../core/html.js";
import { t } from "../core/i18n.js";
import { isTable, same } from "../core/merge.js";
import { useQuery } from "../core/query.js";
import { Button, Select } from "./controls.js";
import { Field } from "./forms.js";
import { ICONS } from "./icons.js";
import { Disclosure } from "./layout.js";

/** @import { Children, Json } from "../core/html.js" */
/** @typedef {{value: any, onChange: (value: any) => void}} Bound An empty field is undefined. */
/**
 * What a page knows about a key, beyond its schema.
 * @typedef {object} Look
 * @property {string} [label]
 * @property {string} [hint]
 * @property {string} [placeholder]
 * @property {number} [rows] Makes it a text area.
 * @property {boolean} [wide] It takes a whole row.
 * @property {(string | string[])[]} [options] Each a value, or a value and its text.
 * @property {(bound: Bound) => Children} [control] In place of the usual one, under the label.
 * @property {(bound: Bound) => Children} [view] In place of the whole field.
 * @property {Looks} [fields] For a table, or a list of tables.
 * @property {string} [add] For a list of tables, what its button says.
 */
/** @typedef {Record<string, Look | false>} Looks With `false`, a key has no field. */

const MAX_DEPTH = 12; // a schema may refer to itself

/**
 * The schema of one parameter of a method, once the Host has described it.
 * @param {string} method
 * @param {string} name
 * @returns {Json | undefined}
 */
export function useParamSchema(method, name) {
  const document = /** @type {Json | undefined} */ (useQuery("rpc.discover").data);
  const named = (/** @type {Json[]} */ list = [], /** @type {string} */ wanted) =>
    list.find((each) => each.name === wanted);
  const schema = named(named(document?.methods, method)?.params, name)?.schema;
  return schema && { ...schema, $defs: document?.components.schemas };
}

/**
 * The keys in `fields` come first, in that order, and the others under "More settings".
 * @param {Bound & {schema: Json, fields?: Looks}} props
 */
export function SchemaFields({ schema, ...props }) {
  return html`<${Table} schema=${inlined(schema, schema.$defs ?? {})} ...${props} />`;
}

/** A field that turns its text into a list of words. @param {Bound & Json} props */
export function WordsInput(props) {
  return html`<${Typed} class="mono" format=${wordsAsText} parse=${asWords} ...${props} />`;
}

/** @param {Bound & {schema: Json, fields?: Looks}} props */
function Table({ schema: { properties = {}, required = [] }, value = {}, onChange, fields }) {
  const [begunWith] = useState(value);
  /** @param {string} key */
  function member(key) {
    const look = fields?.[key] ?? {};
    const set = (/** @type {unknown} */ changed) => {
      const { [key]: _, ...others } = value;
      onChange(changed === undefined ? others : { ...value, [key]: changed });
    };
    const schema = properties[key] ?? { type: typeof begunWith[key] === "string" ? "string" : "" };
    return (
      look &&
      html`<${Member} key=${key} schema=${schema} look=${{ label: key, ...look }}
        required=${required.includes(key)} value=${value[key] ?? undefined} onChange=${set} />`
    );
  }
  const grid = (/** @type {string[]} */ some) =>
    html`<div class="fields">${some.map(member)}</div>`;
  // A key that the schema lacks keeps its field while it is being retyped.
  const all = [...new Set([properties, begunWith, value].flatMap(Object.keys))];
  const others = fields ? all.filter((key) => !(key in fields)) : [];
  const inUse = others.some(
    (key) => begunWith[key] != null && !same(begunWith[key], properties[key]?.default),
  );
  return html`
    ${grid(fields ? Object.keys(fields) : all)}
    ${others.length > 0 && html`<${Disclosure} summary=${t("More settings")} open=${inUse}>${() => grid(others)}<//>`}
  `;
}

/** @param {Bound & {schema: Json, look: Look, required: boolean}} props */
function Member({ schema, look, required, ...bound }) {
  const { value, onChange } = bound;
  if (look.view) return html`<div class="wide">${look.view(bound)}</div>`;
  const hint = look.hint ?? (look.fields ? undefined : schema.description);
  const group = (/** @type {Children} */ content) => html`<fieldset class="group wide">
    <legend>${look.label}</legend>${hint && html`<small>${hint}</small>`}${content}
  </fieldset>`;
  if (schema.properties && isTable(value ?? {})) {
    const set = (/** @type {Json} */ table) =>
      onChange(Object.keys(table).length ? table : undefined);
    // A table that may be left out requires nothing while it is empty.
    const own = required || value ? schema : { ...schema, required: [] };
    return group(
      html`<${Table} schema=${own} fields=${look.fields} value=${value} onChange=${set} />`,
    );
  }
  if (schema.items?.properties && Array.isArray(value ?? []) && (value ?? []).every(isTable)) {
    return group(html`<${Tables} schema=${schema.items} look=${look} ...${bound} />`);
  }
  const wide = look.wide || look.rows || schema.type === "object";
  return html`<div class=${wide ? "wide" : undefined}>
    <${Field} label=${look.label} hint=${hint}>
      ${look.control?.(bound) ?? control(schema, look, required, bound)}
    <//>
  </div>`;
}

/** @param {Bound & {schema: Json, look: Look}} props */
function Tables({ schema, look, value = [], onChange }) {
  const [removals, setRemovals] = useState(0);
  /** @param {Json} item @param {number} index */
  function row(item, index) {
    function remove() {
      setRemovals(removals + 1);
      onChange(value.length > 1 ? value.toSpliced(index, 1) : undefined);
    }
    return html`<div class="row item" role="group" key="${removals} ${index}" aria-label="${look.label} ${index + 1}">
      <div class="grow stack">
        <${Table} schema=${schema} fields=${look.fields} value=${item}
          onChange=${(/** @type {Json} */ changed) => onChange(value.with(index, changed))} />
      </div>
      <${Button} kind="quiet" icon=${ICONS.trash} label=${t("Remove")} onClick=${remove} />
    </div>`;
  }
  return html`
    ${value.map(row)}
    <div class="row">
      <${Button} icon=${ICONS.plus} onClick=${() => onChange([...value, {}])}>${look.add ?? t("Add")}<//>
    </div>
  `;
}

/** @param {Json} schema @param {Look} look @param {boolean} required @param {Bound} bound */
function control(schema, look, required, { value, onChange }) {
  const { type, items } = schema;
  const allowed = type === "boolean" ? [true, false] : schema.enum;
  if (look.options || allowed) {
    const named = (/** @type {unknown} */ each) =>
      typeof each === "boolean"
        ? [String(each), each ? t("Yes") : t("No")]
        : [asText(each), asText(each)];
    const options = (look.options ?? allowed.map(named)).map((/** @type {any} */ each) =>
      Array.isArray(each) ? each : [each, each],
    );
    const usual = new Map(options).get(asText(schema.default));
    const none = look.placeholder ?? (required ? "" : t("Default") + (usual ? ` (${usual})` : ""));
    const choose = (/** @type {string} */ text) =>
      onChange(
        allowed?.find((/** @type {unknown} */ each) => asText(each) === text) ??
          (text || undefined),
      );
    return html`<${Select} options=${[["", none], ...options]} value=${asText(value)} onChange=${choose} />`;
  }
  const shared = { value, onChange, required, rows: look.rows };
  if (type === "array" && items?.type === "string") {
    const example = schema.default?.length ? wordsAsText(schema.default) : t("Separated by commas");
    return html`<${WordsInput} placeholder=${look.placeholder ?? example} ...${shared} />`;
  }
  const placeholder = look.placeholder ?? asText(schema.default);
  if (type === "string") {
    return html`<${Typed} format=${asText} parse=${String} placeholder=${placeholder} ...${shared} />`;
  }
  if (type === "integer" || type === "number") {
    return html`<${Typed} format=${asText} parse=${asJson} inputmode="decimal" placeholder=${placeholder} ...${shared} />`;
  }
  return html`<${Typed} class="mono" format=${asText} parse=${asJson} placeholder=${placeholder || "JSON"}
    ...${shared} rows=${type === "object" ? 2 : undefined} />`;
}

/**
 * It shows what was typed for as long as that means `value`, so that `1.` can become `1.5`.
 * @param {Bound & {format: (value: any) => string, parse: (text: string) => any, rows?: number}} props
 */
function Typed({ value, onChange, format, parse, ...props }) {
  const [typed, setTyped] = useState("");
  const meaning = (/** @type {string} */ text) => (text.trim() ? parse(text) : undefined);
  function input(/** @type {any} */ { target }) {
    setTyped(target.value);
    onChange(meaning(target.value));
  }
  const text = same(meaning(typed), value) ? typed : format(value);
  return html`<${props.rows || text.includes("\n") ? "textarea" : "input"} spellcheck=${false}
    value=${text} onInput=${input} ...${props} />`;
}

/** A schema without references, and without its "or null". @param {Json} schema @param {Json} defs @returns {Json} */
function inlined({ $ref, anyOf, ...own }, defs, depth = 0) {
  if (depth > MAX_DEPTH) return {};
  const inner = (/** @type {Json} */ each) => inlined(each, defs, depth + 1);
  const kinds = (anyOf ?? []).filter((/** @type {Json} */ each) => each.type !== "null");
  const target = $ref ? defs[$ref.split("/").pop()] : kinds.length === 1 && kinds[0];
  const members = Object.entries(own.properties ?? {}).map(([key, each]) => [key, inner(each)]);
  return {
    ...(target && inner(target)),
    ...own,
    ...(own.items && { items: inner(own.items) }),
    ...(own.properties && { properties: Object.fromEntries(members) }),
  };
}

/** @param {unknown} value */
function asText(value) {
  return typeof value === "string" ? value : value == null ? "" : JSON.stringify(value);
}

/** What is not JSON stays text, and the Host says what it wants instead. @param {string} text */
function asJson(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

/** As JSON, if commas would not read back as the same list. @param {unknown} words */
function wordsAsText(words) {
  const joined = Array.isArray(words) && words.join(", ");
  return joined && same(asWords(joined), words) ? joined : asText(words);
}

/** @param {string} text */
function asWords(text) {
  const json = asJson(text);
  if (Array.isArray(json)) return json;
  return text
    .split(/[,，]/)
    .map((word) => word.trim())
    .filter(Boolean);
}
