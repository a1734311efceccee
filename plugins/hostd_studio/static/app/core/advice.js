// The Host's messages end in advice for a terminal. A page gives the advice for its own controls.

import { t } from "./i18n.js";

/** By the command or option that the Host names. @returns {[string, string][]} */
const advice = () => [
  ["`hostd jobs list", t("Jobs lists all that are queued.")],
  ["`hostd jobs retry", t("Press Run again on the job, and choose another folder.")],
  ["`hostd jobs schedules", t("Jobs, Schedules lists all schedules.")],
  ["`hostd login", t("Store it under Settings, Credentials.")],
  ["`hostd mcp secret", t("Store it under Settings, Credentials.")],
  ["`hostd mcp login", t("Press Log in on the server, under Resources.")],
  ["`hostd mcp logs", t("See the server's log under Resources, and restart it there.")],
  ["`hostd mcp list", t("Resources lists all servers.")],
  ["`hostd memory", t("The facts and their file are under Resources, Memory.")],
  ["`hostd plugin disable", t("Calls fail until it loads, or until you disable it under Plugins.")],
  ["`hostd plugin list", t("Plugins shows each plugin's state.")],
  ["`hostd plugin reload", t("Fix the cause, and press Reload under Plugins.")],
  ["and run `hostd restart`", t("Fix that, and press Restart the Host under Settings.")],
  ["`hostd resume", t("Choose Change folder in the session's menu.")],
  ["`hostd sessions", t("Sessions lists them all.")],
  ["`hostd trust", t("A project's servers are trusted under Resources.")],
  [" --model", t("Choose a model as PROVIDER:MODEL, or set a default under Settings, Models.")],
  ["`--replace", t("To overwrite them, tick Replace servers of the same name.")],
];

/** Replaces each sentence that names one of those commands. @param {string} message */
export function inPageTerms(message) {
  if (!/`|--/.test(message)) return message;
  const known = advice();
  const reworded = (/** @type {string} */ part) =>
    known.find(([command]) => part.includes(command))?.[1] ?? part;
  return message
    .split(/((?<=\.) +|\n)/)
    .map(reworded)
    .join("");
}
