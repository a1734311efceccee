import { stored } from "./store.js";

/** `light`, `dark`, or empty for the system's. */
export const theme = stored("theme", "");
/** `en`, `zh`, or empty for the browser's. */
export const language = stored("language", "");

export function locale() {
  const chinese = (language.value || navigator.language).startsWith("zh");
  if (chinese) return "zh-CN";
  return /^en-[A-Z]{2}$/.test(navigator.language) ? navigator.language : "en";
}

export function followPreferences() {
  const apply = () => {
    document.documentElement.dataset.theme = theme.value;
    document.documentElement.lang = locale();
  };
  theme.watch(apply);
  language.watch(apply);
  apply();
}
