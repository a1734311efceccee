// Colours what most languages write alike: comments, strings, numbers and common keywords.

import { html } from "../core/html.js";

const MAX_COLOURED = 20_000;
const KEYWORDS =
  `and as async await break case catch class const continue def defer do done elif else enum
  except export extends false False fi finally fn for from func function if impl import in interface
  lambda let match mut new nil None not null or package private pub public raise return static struct
  switch then throw true True try type use var void while with yield`.split(/\s+/);
const COMMENTS = [
  {
    languages: /^(py|python|sh|bash|zsh|shell|toml|ya?ml|ruby|rb|make|dockerfile)$/,
    comment: /(?<!\S)#.*/,
  },
  {
    languages: /^([jt]sx?|javascript|typescript|jsonc?|c|cpp|csharp|go|java|kotlin|swift|rust|rs)$/,
    comment: /\/\/.*|\/\*[\s\S]*?\*\//,
  },
];
const STRING = /"""[\s\S]*?"""|"(?:\\.|[^"\\\n])*"|(?<![&<])'(?:\\.|[^'\\\n])*'/;
const KINDS = [null, "comment", "string", "literal", "keyword"];

/** @param {string} code @param {string} [language] */
export function highlighted(code, language = "") {
  const comment = COMMENTS.find(({ languages }) => languages.test(language.toLowerCase()))?.comment;
  if (!comment || code.length > MAX_COLOURED) return code;
  const tokens = [
    comment.source,
    STRING.source,
    "\\b\\d[\\w.]*",
    `\\b(?:${KEYWORDS.join("|")})\\b`,
  ];
  // Splitting gives the text before a token, and then one place for each kind of token.
  return code.split(new RegExp(`(${tokens.join(")|(")})`)).map((text, index) => {
    const kind = KINDS[index % KINDS.length];
    return text && kind ? html`<span class=${kind}>${text}</span>` : text;
  });
}
