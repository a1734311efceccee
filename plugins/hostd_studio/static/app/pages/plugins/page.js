import { useState } from "preact/hooks";
import { call, unlessDisconnected } from "../../core/connection.js";
import { absolute } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { Button } from "../../ui/controls.js";
import { confirmFirst, Dialog, openDialog } from "../../ui/dialog.js";
import { bindings, Field } from "../../ui/forms.js";
import { ICONS } from "../../ui/icons.js";
import { Sheet, Tabbed } from "../../ui/layout.js";
import { Badge, Loaded, Notice, Status } from "../../ui/states.js";
import { toast } from "../../ui/toasts.js";
import { Scopes } from "./scopes.js";
import { SettingsDialog } from "./settings.js";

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
  const listed = useQuery("plugin.list", {}, { on: ["plugin.", "service."] });
  const list = (/** @type {{plugins: Plugin[]}} */ { plugins }) =>
    html`<div class="list">${plugins.map(row)}</div>`;
  const views = [
    ["installed", t("Installed"), html`<${Loaded} query=${listed}>${list}<//>`],
    ["scopes", t("Scopes"), html`<${Scopes} />`],
  ];
  const load = html`<${Button} icon=${ICONS.plus}
    onClick=${() => openDialog(html`<${LoadDialog} />`)}>${t("Load from a path")}<//>`;
  return html`<${Sheet} title=${page.title()} actions=${load}
    about=${t("They load, reload and unload while the agents work.")}>
    <${Tabbed} base=${["plugins"]} chosen=${tab} views=${views} />
  <//>`;
}

/** @param {Plugin} plugin */
function row({ name, state, generation, reason, source, draining, has_settings }) {
  const serves = state !== "unloaded" && state !== "failed" && state !== "disabled";
  async function unload() {
    const outcome = await change("plugin.unload", name);
    const problems = outcome && "problems" in outcome ? outcome.problems : [];
    if (problems.length) toast(new Error(problems.join("\n")));
  }
  const unloadStudio = () =>
    confirmFirst({
      title: t("Unload Studio?"),
      text: t("This page stops until you run hostd plugin load studio."),
      verb: t("Unload"),
      onSubmit: unload,
    });
  return html`<article class="stack" key=${name} aria-label=${name}>
    <div class="row wrap">
      <div class="grow heading">
        <div class="row">
          <strong class="clip">${name}</strong><${Status} state=${state} />
          ${draining.map((old) => html`<${Badge} tone="busy">${t("{old} is draining", { old })}<//>`)}
        </div>
        <small class="clip">
          ${generation && `${t("Generation {generation}", { generation })} · `}${source}
        </small>
      </div>
      <div class="row">
        ${
          has_settings &&
          html`<${Button} kind="quiet"
            onClick=${() => openDialog(html`<${SettingsDialog} name=${name} />`)}>${t("Settings")}<//>`
        }
        ${
          serves
            ? html`
              <${Button} onClick=${() => change("plugin.reload", name)}>${t("Reload")}<//>
              <${Button} onClick=${name === "studio" ? unloadStudio : unload}>${t("Unload")}<//>
            `
            : html`<${Button} kind="primary" onClick=${() => change("plugin.load", name)}>${t("Load")}<//>`
        }
      </div>
    </div>
    ${reason && html`<${Notice} tone=${state === "failed" ? "bad" : "warn"}>${reason}<//>`}
  </article>`;
}

/**
 * A change to Studio itself takes the connection that would have carried the answer.
 * @param {"plugin.load" | "plugin.reload" | "plugin.unload"} method
 * @param {string} name
 */
function change(method, name) {
  return call(method, { name }).catch(name === "studio" ? unlessDisconnected : null);
}

function LoadDialog() {
  const [request, setRequest] = useState({ path: "" });
  return html`<${Dialog} title=${t("Load from a path")} verb=${t("Load")}
    onSubmit=${() => call("plugin.load", { path: absolute(request.path) })}>
    <${Field} label=${t("Path")} hint=${t("A .py file or a package. It runs with your rights, outside the sandbox.")}>
      <input class="mono" required placeholder="/path/to/plugin.py" ...${bindings(request, setRequest).text("path")} />
    <//>
  <//>`;
}
