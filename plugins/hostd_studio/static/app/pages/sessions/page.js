import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { SessionList } from "./list.js";
import { Session } from "./session.js";
import { Start } from "./start.js";

/** @type {import("../index.js").Page} */
export const page = {
  id: "sessions",
  title: () => t("Sessions"),
  icon: "M4 5h16v11H10l-4 4v-4H4z",
  needs: ["session.list"],
  View: Sessions,
};

/** On a phone, one of the two panes shows. @param {import("../../core/router.js").Route} route */
function Sessions({ path: [id, tab], query }) {
  return html`<div class="split ${id || query.size ? "on-detail" : "on-list"}">
    <${SessionList} chosen=${id} />
    <div class="detail">
      ${
        id
          ? html`<${Session} key=${id} id=${id} tab=${tab} />`
          : html`<${Start} key=${String(query)} query=${query} />`
      }
    </div>
  </div>`;
}
