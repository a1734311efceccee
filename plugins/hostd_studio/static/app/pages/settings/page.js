import { logOut, useHas } from "../../core/connection.js";
import { tilde } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { language, theme } from "../../core/preferences.js";
import { useQuery } from "../../core/query.js";
import { useStore } from "../../core/store.js";
import { Button, Select } from "../../ui/controls.js";
import { confirmFirst } from "../../ui/dialog.js";
import { Field } from "../../ui/forms.js";
import { Section, Sheet, Tabbed } from "../../ui/layout.js";
import { Notice } from "../../ui/states.js";
import { Credentials } from "./credentials.js";
import { Host } from "./host.js";
import { Models } from "./models.js";
import { Policy } from "./policy.js";

/** @import { Store } from "../../core/store.js" */

/** @type {import("../index.js").Page} */
export const page = {
  id: "settings",
  title: () => t("Settings"),
  icon: "M4 7h9M17 7h3M4 17h3M11 17h9M13 7a2 2 0 1 0 4 0 2 2 0 1 0-4 0M7 17a2 2 0 1 0 4 0 2 2 0 1 0-4 0",
  needs: ["config.get"],
  View: Settings,
};

/** @param {import("../../core/router.js").Route} route */
function Settings({ path: [tab] }) {
  const info = useQuery("host.info", {}, { on: ["config.", "plugin."] }).data;
  const views = [
    ["models", t("Models"), html`<${Models} />`],
    ["credentials", t("Credentials"), html`<${Credentials} />`],
    useHas()("policy.get") && ["policy", t("Policy"), html`<${Policy} />`],
    ["host", t("The Host"), html`<${Host} />`],
    ["browser", t("Browser"), html`<${Browser} />`],
  ];
  return html`<${Sheet} title=${page.title()} about=${info && `hostd ${info.version} · ${tilde(info.home)}`}>
    ${info && info.warnings.length > 0 && html`<${Notice}>${info.warnings.join("\n")}<//>`}
    <${Tabbed} base=${["settings"]} chosen=${tab} views=${views} />
  <//>`;
}

function Browser() {
  const bound = (/** @type {Store<string>} */ store) => ({
    value: useStore(store),
    onChange: (/** @type {string} */ value) => store.set(value),
  });
  const automatic = ["", t("Automatic")];
  const confirmLogout = () =>
    confirmFirst({
      title: t("Log every browser out?"),
      text: t("Unsent drafts are deleted. To log in again, run hostd studio."),
      verb: t("Log out"),
      onSubmit: logOut,
    });
  const keys = [
    ["1 … 9", t("Go to a page")],
    ["/", t("Search")],
    ["Enter", t("Send")],
    ["Shift Enter", t("New line")],
    ["Esc", t("Stop the turn")],
  ];
  return html`
    <${Section} title=${t("Appearance")}>
      <div class="card columns">
        <${Field} label=${t("Theme")}>
          <${Select} options=${[automatic, ["light", t("Light")], ["dark", t("Dark")]]} ...${bound(theme)} />
        <//>
        <${Field} label=${t("Language")}>
          <${Select} options=${[automatic, ["en", "English"], ["zh", "简体中文"]]} ...${bound(language)} />
        <//>
      </div>
    <//>
    <${Section} title=${t("Keyboard")}>
      <dl class="card facts">${keys.map(([key, does]) => html`<dt><kbd>${key}</kbd></dt><dd>${does}</dd>`)}</dl>
    <//>
    <div class="row"><${Button} kind="danger" onClick=${confirmLogout}>${t("Log out")}<//></div>
  `;
}
