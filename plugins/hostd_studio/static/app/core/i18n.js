import { locale } from "./preferences.js";
import { ZH } from "./zh.js";

/**
 * Text in the user's language. The English is the key: write it as a literal, so that a test can
 * find what lacks a translation. `{name}` stands for one of `values`.
 * @param {string} english
 * @param {Record<string, string | number>} [values]
 */
export function t(english, values = {}) {
  const text = (locale() === "zh-CN" && ZH[english]) || english;
  return text.replace(/\{(\w+)\}/g, (whole, name) => String(values[name] ?? whole));
}
