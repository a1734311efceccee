// One audit record in a few words, for the page and for its export.

import { commandLine } from "../../core/format.js";
import { t } from "../../core/i18n.js";

/** @import { Json } from "../../core/html.js" */

const SUBJECTS = "what action name batch job_id schedule key keys file peer cwd project".split(" ");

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
