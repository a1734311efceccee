// The approvals that wait, in all sessions. They are followed whichever page is showing.

import { call, epoch, listen } from "./connection.js";
import { commandLine, visible } from "./format.js";
import { t } from "./i18n.js";
import { go } from "./router.js";
import { Store } from "./store.js";

/** @import { ApprovalRequested } from "./protocol.js" */

/** @typedef {ApprovalRequested} Approval */

export const approvals = new Store(/** @type {Approval[]} */ ([]));

/** @type {Map<string, Notification>} */
const shown = new Map();

export function followApprovals() {
  epoch.watch(async () => {
    const waiting = await call("approval.subscribe").catch(() => null);
    if (waiting) approvals.set(waiting.approvals);
  });
  listen("approval.event", (event) => {
    const others = approvals.value.filter((each) => each.approval_id !== event.approval_id);
    const requested = event.type === "approval.requested";
    approvals.set(requested ? [...others, event] : others);
    if (requested) notify(event);
    else shown.get(event.approval_id)?.close();
  });
}

/** @param {Approval} approval @param {string} sessionId */
export function belongsTo({ session_id, parent }, sessionId) {
  return session_id === sessionId || parent === sessionId;
}

/** @param {Approval} approval */
function notify({ approval_id, command, tool }) {
  if (window.Notification?.permission !== "granted" || document.hasFocus()) return;
  const body = visible(command ? commandLine(command) : tool).slice(0, 200);
  const notification = new Notification(t("An agent needs approval"), { body, tag: approval_id });
  notification.onclose = () => shown.delete(approval_id);
  notification.onclick = () => {
    focus();
    go(["approvals"]);
  };
  shown.set(approval_id, notification);
}
