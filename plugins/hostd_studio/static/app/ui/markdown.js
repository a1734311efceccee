// Markdown as elements, from marked's tokens. HTML in it is shown as text, and an image is a link,
// since loading one would let a model send data to any host.

import { Lexer } from "marked";
import { h } from "preact";
import { useMemo } from "preact/hooks";
import { html } from "../core/html.js";
import { CopyButton } from "./controls.js";
import { Diff } from "./diff.js";
import { highlighted } from "./highlight.js";

/** @import { MarkedToken, Token, Tokens } from "marked" */
/** @import { Children } from "../core/html.js" */

const MAX_PARSED = 100_000;
const OWN_DIRECTION = { dir: /** @type {const} */ ("auto") };
const ENTITIES = new Map(
  Object.entries({
    amp: "&",
    lt: "<",
    gt: ">",
    quot: '"',
    apos: "'",
    nbsp: "\u00a0",
    copy: "©",
    times: "×",
    ndash: "–",
    mdash: "—",
    hellip: "…",
    larr: "←",
    rarr: "→",
  }),
);

/** @param {{text: string}} props */
export function Markdown({ text }) {
  return useMemo(() => html`<div class="markdown">${parsed(text)}</div>`, [text]);
}

/** @param {string} text */
function parsed(text) {
  try {
    if (text.length <= MAX_PARSED) return all(Lexer.lex(text, { gfm: true, breaks: true }));
  } catch {
    // It is nested too deeply.
  }
  return html`<p class="verbatim">${text}</p>`;
}

/** @param {Token[]} [tokens] @returns {Children[]} */
function all(tokens = []) {
  return tokens.map((token) => one(/** @type {MarkedToken} */ (token)));
}

/** @param {MarkedToken} token @returns {Children} */
function one(token) {
  switch (token.type) {
    case "space":
    case "def":
      return null;
    case "br":
    case "hr":
      return h(token.type, null);
    case "blockquote":
    case "strong":
    case "em":
    case "del":
      return h(token.type, null, all(token.tokens));
    case "paragraph":
      return h("p", OWN_DIRECTION, all(token.tokens));
    case "heading":
      return h(`h${Math.min(token.depth + 1, 6)}`, OWN_DIRECTION, all(token.tokens));
    case "list":
      return h(
        token.ordered ? "ol" : "ul",
        { ...OWN_DIRECTION, start: token.start || undefined },
        all(token.items),
      );
    case "list_item":
      return h("li", null, all(token.tokens));
    case "checkbox":
      return html`<input type="checkbox" disabled checked=${token.checked} />`;
    case "codespan":
      return h("code", null, token.text);
    case "code":
      return codeBlock(token);
    case "table":
      return table(token);
    case "link":
      return anchor(token, token.tokens.map(withinLink));
    case "image":
      return anchor(token, token.text || token.href);
    case "text":
      return token.tokens ? all(token.tokens) : decoded(token.text);
    case "html":
      return token.block ? html`<p class="verbatim">${token.text}</p>` : token.text;
    default:
      return token.text;
  }
}

/** @param {Tokens.Code} token */
function codeBlock({ lang, text }) {
  return html`<div class="code-block">
    <header class="row"><span class="grow muted">${lang}</span><${CopyButton} text=${text} /></header>
    ${lang === "diff" ? html`<${Diff} text=${text} />` : html`<pre>${highlighted(text, lang)}</pre>`}
  </div>`;
}

/** @param {Tokens.Table} token */
function table({ header, rows }) {
  const row = (/** @type {Tokens.TableCell[]} */ cells) =>
    html`<tr>
      ${cells.map((cell) => h(cell.header ? "th" : "td", { ...OWN_DIRECTION, class: cell.align }, all(cell.tokens)))}
    </tr>`;
  return html`<div class="table" tabindex="0">
    <table><thead>${row(header)}</thead><tbody>${rows.map(row)}</tbody></table>
  </div>`;
}

/** A badge leads where its link does, not to its picture. @param {Token} token */
function withinLink(token) {
  return token.type === "image" ? token.text || token.href : all([token]);
}

/** @param {{href: string, autolink?: boolean}} link @param {Children} content */
function anchor(link, content) {
  const href = link.autolink ? link.href : decoded(link.href);
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return content;
  return html`<a href=${href} title=${href} target="_blank" rel="noreferrer">${content}</a>`;
}

/** @param {string} text */
function decoded(text) {
  return text.replace(/&(\w+);/g, (whole, name) => ENTITIES.get(name) ?? whole);
}
