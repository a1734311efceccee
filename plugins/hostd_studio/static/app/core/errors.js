// What the Host's errors mean to the user of a page, in their language. The Host's own text is in
// English, and is shown below as the detail.

import { RpcError } from "./connection.js";
import { tilde } from "./format.js";
import { t } from "./i18n.js";

/** @import { ErrorKind } from "./protocol.js" */

/** A sentence, and the name and path of the page that helps. @typedef {[text: string, page?: string, ...path: string[]]} Meaning */

/** None for the page's own errors, which are in the user's language. @param {Error} error @returns {Meaning | undefined} */
export function meaningOf(error) {
  if (!(error instanceof RpcError) || error.kind === "disconnected") return undefined;
  const { kind, data, method } = error;
  if (data.missing_folder) {
    const folder = tilde(data.missing_folder);
    return [t("The folder {folder} does not exist. Choose another.", { folder })];
  }
  if (kind === "not_found" && data.command) {
    return [
      t(
        "There is no command /{name}. Type / to list them, or begin with a space to send this as text.",
        { name: data.command },
      ),
    ];
  }
  if (kind === "plugin_failed" && data.plugin) {
    return [t("The plugin {name} could not be loaded.", { name: data.plugin })];
  }
  const own = byMethod()[`${method} ${kind}`];
  return own ? [own] : (byKind()[/** @type {ErrorKind} */ (kind)] ?? [t("This did not work.")]);
}

/** Where a general kind has one cause. @returns {Record<string, string>} */
function byMethod() {
  const answered = t("This was answered already, or its turn has ended.");
  const taken = t("That name is taken. Choose another.");
  const stale = t("The files have changed since the preview. Check it again.");
  return {
    "approval.respond not_found": answered,
    "jobs.respond not_found": answered,
    "question.respond not_found": answered,
    "agent.save conflict": taken,
    "schedule.add conflict": taken,
    "rewind.apply conflict": stale,
    "rewind.undo conflict": stale,
    "jobs.read invalid_params": t("The file cannot be read as jobs. Nothing was queued."),
    "mcp.import invalid_params": t("The text cannot be read as MCP servers. Nothing was added."),
    "model.describe auth": t("The default model has no key yet."),
    "model.describe invalid_config": t("No default model is set up."),
    "model.test network": t("The provider cannot be reached. Check its base URL."),
    "model.test overload": t("The provider is busy. Try again later."),
    "model.test rate_limit": t("The provider is busy. Try again later."),
  };
}

/** @returns {Partial<Record<ErrorKind, Meaning>>} */
function byKind() {
  /** @type {Record<string, Meaning>} */
  const shared = {
    unfinished: [t("The turn did not finish. Send a message to go on.")],
    busy: [t("The provider is busy. Send a message later, or choose another model.")],
    noAnswer: [t("The model gave no usable answer. Send a message, or choose another model.")],
    runtime: [t("The runtime failed. Send a message to go on, or choose another runtime.")],
    plugin: [t("A plugin has failed."), t("Plugins"), "plugins"],
    policy: [t("The policy does not allow this."), t("Policy"), "settings", "policy"],
    server: [t("The MCP server is not working."), t("Resources"), "resources"],
  };
  const credentials = [t("Credentials"), "settings", "credentials"];
  return {
    audit_unavailable: [t("The audit record cannot be written, so no agent may act.")],
    auth: [t("The provider's key is missing or was refused. Store a valid one."), ...credentials],
    bad_request: [t("The provider refused the request. Check the model's name and settings.")],
    budget: [t("The agent's budget is used up."), t("Agents"), "agents"],
    busy: [t("Other work is still running. Wait for it, or stop it.")],
    conflict: [t("This clashes with what the Host has now.")],
    denied: [t("A rule or a hook refused this.")],
    empty_reply: shared.noAnswer,
    forbidden: shared.policy,
    harness_failed: shared.runtime,
    host_stopped: shared.unfinished,
    internal: [t("hostd or a plugin has a bug. The Host's log has the details.")],
    invalid_config: [t("A setting is not valid.")],
    invalid_output: shared.noAnswer,
    invalid_params: [t("A value was not accepted.")],
    login_failed: [t("The login failed. Try again.")],
    login_needed: [t("This server needs you to log in."), t("Resources"), "resources"],
    mcp_lost: shared.server,
    mcp_unavailable: shared.server,
    method_not_found: [t("The plugin for this is not loaded."), t("Plugins"), "plugins"],
    missing_extra: [t("This needs a part of hostd that is not installed.")],
    network: [
      t("The provider cannot be reached. Test its connection."),
      t("Models"),
      "settings",
      "models",
    ],
    no_checkpoint: [t("The files have no checkpoint. You can rewind only the conversation.")],
    no_sandbox: [t("This needs a sandbox, and none works on this machine.")],
    not_found: [t("Something that this needs does not exist.")],
    overload: shared.busy,
    plugin_crashed: shared.plugin,
    plugin_failed: shared.plugin,
    quota: [t("The account has no credit left. Choose another model.")],
    rate_limit: shared.busy,
    refusal: [t("The provider withheld the answer under its content policy.")],
    restart_failed: [t("The installed version does not start, so this one goes on.")],
    runtime_failed: shared.runtime,
    step_limit: shared.unfinished,
    storage: [t("A file could not be read or written. Check the disk space and the permissions.")],
    timeout: [t("No answer came in time. Try again.")],
    too_large: [t("This is too large.")],
    truncated_reply: shared.noAnswer,
    unavailable: [t("An outside service cannot be reached. Try again later.")],
    variable_unset: [t("A variable that this needs is not set."), ...credentials],
    window_exceeded: [
      t("The history is too long for this model. Choose Compact in the menu, or another model."),
    ],
  };
}
