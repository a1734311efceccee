import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { Button } from "../../ui/controls.js";
import { Sheet, Tabbed } from "../../ui/layout.js";
import { Loaded, Notice } from "../../ui/states.js";
import { Overview } from "./overview.js";
import { Records } from "./records.js";

/** @import { AuditVerification } from "../../core/protocol.js" */

/** @type {import("../index.js").Page} */
export const page = {
  id: "audit",
  title: () => t("Audit"),
  icon: "M12 3 5 6v6c0 4 3 7.5 7 9 4-1.5 7-5 7-9V6zM9 12l2 2 4-4",
  needs: ["audit.query"],
  View: Audit,
};

/** @param {import("../../core/router.js").Route} route */
function Audit({ path: [tab], query }) {
  const chain = useQuery("audit.verify");
  const again = html`<${Button} kind="quiet" onClick=${chain.reload}>${t("Check again")}<//>`;
  const verdict = (/** @type {AuditVerification} */ { ok, problem, records }) =>
    html`<${Notice} tone=${ok ? "good" : "bad"} action=${again}>
      ${ok ? t("The chain is intact. Records checked: {records}.", { records }) : `${t("The chain is broken.")} ${problem}`}
    <//>`;
  const filters = Object.fromEntries(query);
  const views = [
    ["overview", t("Overview"), html`<${Overview} filters=${filters} />`],
    ["records", t("Records"), html`<${Records} filters=${filters} />`],
  ];
  return html`<${Sheet} title=${page.title()} about=${t("What the agents did, and who allowed it.")}>
    <${Loaded} query=${chain}>${verdict}<//>
    <${Tabbed} base=${["audit"]} chosen=${tab} views=${views} />
  <//>`;
}
