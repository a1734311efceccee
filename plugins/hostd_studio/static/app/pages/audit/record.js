// One audit record in a few words, for the page and for its export.

import { commandLine } from "../../core/format.js";
import { t } from "../../core/i18n.js";

/** @import { Json } from "../../core/html.js" */

const SUBJECTS = "what action name batch job_id schedule key keys file peer cwd project".split(" ");

/** A plugin's own kind stays as it is. @param {string} kind */
export function kindName(kind) {
  const names = {
    action: t("action"),
    approval: t("approval"),
    connection: t("connection"),
    hook: t("hook"),
    job: t("job"),
    login: t("login"),
    observed: t("observed"),
    plugin: t("plugin"),
    policy: t("policy"),
    refused: t("refused"),
    request: t("request"),
    result: t("result"),
    rewind: t("rewind"),
    session: t("session"),
    setting: t("setting"),
    turn: t("turn"),
  };
  return new Map(Object.entries(names)).get(kind) ?? kind;
}

/** What it is about. @param {Json} record @returns {string} */
export function subjectOf(record) {
  const { kind, command, host, tool } = record;
  if (kind === "request" && record.path) return `${record.method} ${host}${record.path}`;
  if (host || command) return host ? String(host) : commandLine(command);
  if (tool) {
    const detail = record.writes ?? (record.arguments && JSON.stringify(record.arguments)) ?? [];
    return [tool, detail].flat().join(" ");
  }
  return SUBJECTS.flatMap((key) => record[key] ?? []).join(" ") || (record.session_id ?? "");
}

/** Who answered or made the change, or else what decided. @param {Json} record @returns {string} */
export function deciderOf({ by, rule, decision }) {
  if (by) return String(by);
  if (rule) return t("Rule: {rule}", { rule });
  return ["allow", "deny"].includes(decision) ? t("The default policy") : "";
}
