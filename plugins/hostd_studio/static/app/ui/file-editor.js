import { tilde } from "../core/format.js";
import { html } from "../core/html.js";
import { Editor } from "./editor.js";

/** @typedef {{text: string, revision: string}} Text */

/**
 * Edits one of the Host's files as text.
 * @param {object} props
 * @param {string} props.id
 * @param {Text & {path: string}} props.file
 * @param {() => Promise<Text>} props.read
 * @param {(changed: Text) => Promise<unknown>} props.write
 * @param {string} props.label
 * @param {string} [props.example]
 * @param {() => void} [props.onSaved]
 */
export function FileEditor({ file, read, write, label, example, ...props }) {
  const area = (/** @type {string} */ text, /** @type {(text: string) => void} */ onChange) =>
    html`<textarea class="mono" rows="12" spellcheck=${false} aria-label=${label} placeholder=${example}
      value=${text} onInput=${(/** @type {any} */ event) => onChange(event.target.value)} />`;
  return html`<${Editor} saved=${asTyped(file.text)} ...${asLines(read, write)} ...${props}
    note=${html`<small class="grow clip mono right">${tilde(file.path)}</small>`}>${area}<//>`;
}

/**
 * A file's `read` and `write` for an editor. A text area knows only LF, and the file keeps CRLF.
 * @param {() => Promise<Text>} read
 * @param {(changed: Text) => Promise<unknown>} write
 */
export function asLines(read, write) {
  return {
    read: () => read().then((file) => ({ ...file, value: asTyped(file.text) })),
    write: (/** @type {string} */ value, /** @type {any} */ { text, revision }) =>
      write({ text: text.includes("\r\n") ? value.replaceAll("\n", "\r\n") : value, revision }),
  };
}

/** @param {string} text */
export function asTyped(text) {
  return text.replace(/\r\n?/g, "\n");
}
