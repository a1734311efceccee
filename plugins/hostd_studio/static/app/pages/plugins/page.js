import { useState } from "preact/hooks";
import { call } from "../../core/connection.js";
import { absolute } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { Button } from "../../ui/controls.js";
import { Dialog, openDialog } from "../../ui/dialog.js";
import { bindings, Field } from "../../ui/forms.js";
import { ICONS } from "../../ui/icons.js";
import { Sheet, Tabbed } from "../../ui/layout.js";
import { Loaded } from "../../ui/states.js";
import { PluginRow } from "./row.js";
import { Scopes } from "./scopes.js";

/** @import { Plugin } from "../../core/protocol.js" */

/** @type {import("../index.js").Page} */
export const page = {
  id: "plugins",
  title: () => t("Plugins"),
  icon: "M9 3v5M15 3v5M6 8h12v4a6 6 0 0 1-12 0zM12 18v3",
  needs: ["plugin.list"],
  View: Plugins,
};

/** @param {import("../../core/router.js").Route} route */
function Plugins({ path: [tab] }) {
  const views = [
    ["installed", t("Installed"), html`<${Installed} />`],
    ["scopes", t("Scopes"), html`<${Scopes} />`],
  ];
  const load = html`<${Button} icon=${ICONS.plus}
    onClick=${() => openDialog(html`<${LoadDialog} />`)}>${t("Load from a path")}<//>`;
  return html`<${Sheet} title=${page.title()} actions=${load}
    about=${t("They load, reload and unload while the agents work.")}>
    <${Tabbed} base=${["plugins"]} chosen=${tab} views=${views} />
  <//>`;
}

function Installed() {
  const listed = useQuery(
    "plugin.list",
    {},
    { on: ["plugin.", "service.", "config."], everyMs: 5000 },
  );
  const workers = useQuery("plugin.workers", {}, { on: ["plugin."], everyMs: 2000 }).data?.workers;
  const row = (/** @type {Plugin} */ plugin) =>
    html`<${PluginRow} key=${plugin.name} plugin=${plugin} worker=${workers?.find(({ name }) => name === plugin.name)} />`;
  // The user's own come first: they are the ones that change.
  const builtIn = (/** @type {Plugin} */ plugin) => Number(plugin.package === "hostd");
  const list = (/** @type {{plugins: Plugin[]}} */ { plugins }) =>
    html`<div class="list">${plugins.toSorted((a, b) => builtIn(a) - builtIn(b)).map(row)}</div>`;
  return html`<${Loaded} query=${listed}>${list}<//>`;
}

function LoadDialog() {
  const [request, setRequest] = useState({ path: "" });
  return html`<${Dialog} title=${t("Load from a path")} verb=${t("Load")}
    onSubmit=${() => call("plugin.enable", { path: absolute(request.path) })}>
    <${Field} label=${t("Path")} hint=${t("A .py file or a package. It runs with your rights, outside the sandbox.")}>
      <input class="mono" required placeholder="/path/to/plugin.py" ...${bindings(request, setRequest).text("path")} />
    <//>
    <p class="muted">${t("It also loads at every start, until you disable it.")}</p>
  <//>`;
}
