import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { link } from "../../core/router.js";
import { Notice, sentence } from "../../ui/states.js";

/** @import { ErrorKind } from "../../core/protocol.js" */

/**
 * What to do about each kind of error, and the page on which to do it.
 * @returns {Partial<Record<ErrorKind, [advice: string, page?: string, ...path: string[]]>>}
 */
const remedies = () => ({
  auth: [
    t("The provider did not accept the key. Store a valid one."),
    t("Credentials"),
    "settings",
    "credentials",
  ],
  budget: [t("The agent's budget is used up."), t("Agents"), "agents"],
  host_stopped: [t("The turn did not finish. Send a message to go on.")],
  network: [
    t("The provider cannot be reached. Test its connection."),
    t("Models"),
    "settings",
    "models",
  ],
  overload: [t("The provider is busy. Send a message later, or choose another model below.")],
  quota: [t("The account has no credit left. Choose another model below.")],
  rate_limit: [t("The provider is busy. Send a message later, or choose another model below.")],
  step_limit: [t("The turn did not finish. Send a message to go on.")],
  window_exceeded: [
    t(
      "The history is too long for this model. Choose Compact in the menu, or another model below.",
    ),
  ],
});

/** Why a turn failed: advice for this page, and then the Host's own words. @param {{message: string, kind: ErrorKind}} props */
export function Failure({ message, kind }) {
  const [advice, page, ...path] = remedies()[kind] ?? [];
  return html`<${Notice} tone="bad">
    ${advice && html`<p><strong>${advice}</strong> ${page && html`<a class="underlined" href=${link(path)}>${page}</a>`}</p>`}
    <p>${sentence(message)}</p>
  <//>`;
}
