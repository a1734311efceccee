// One plugin: its state, its worker, and the changes to it. All but a reload outlast a restart.

import { call, unlessDisconnected } from "../../core/connection.js";
import { tilde } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { Button } from "../../ui/controls.js";
import { confirmFirst, openDialog } from "../../ui/dialog.js";
import { ICONS } from "../../ui/icons.js";
import { Badge, Notice, Status } from "../../ui/states.js";
import { toast } from "../../ui/toasts.js";
import { SettingsDialog } from "./settings.js";

/** @import { Plugin, PluginWorker } from "../../core/protocol.js" */

/** @param {{plugin: Plugin, worker?: PluginWorker}} props */
export function PluginRow({ plugin, worker }) {
  const { name, state, enabled, generation, reason, source, draining } = plugin;
  const off = state === "unloaded";
  const enable = () => call("plugin.enable", { name });
  const facts = [
    !off && generation && t("Generation {generation}", { generation }),
    tilde(source),
  ].filter(Boolean);
  const keep = html`<${Button} onClick=${enable}>${t("Keep it loaded")}<//>`;
  return html`<article class="stack" aria-label=${name}>
    <div class="row wrap">
      <div class="grow heading">
        <div class="row">
          <strong class="clip">${name}</strong><${Status} state=${off && !enabled ? "disabled" : state} />
          ${draining.map((old) => html`<${Badge} tone="busy">${t("{old} is draining", { old })}<//>`)}
        </div>
        <small class="clip">${facts.join(" · ")}</small>
        ${worker && html`<${WorkerFacts} ...${worker} />`}
      </div>
      <div class="row wrap">${actions(plugin, enable)}</div>
    </div>
    ${!off && reason && html`<${Notice} tone=${state === "failed" ? "bad" : "warn"}>${reason}<//>`}
    ${!reason && worker?.last_crash && html`<${Notice}>${worker.last_crash}<//>`}
    ${off && enabled && html`<${Notice}>${t("It loads again when the Host restarts, unless you disable it.")}<//>`}
    ${state === "active" && !enabled && html`<${Notice} action=${keep}>${t("It is loaded only until the Host stops.")}<//>`}
  </article>`;
}

/** @param {PluginWorker} worker */
function WorkerFacts({ pid, memory_mb, memory_limit_mb, restarts }) {
  const memory = { used: Math.round(memory_mb), limit: memory_limit_mb };
  const running = pid ? [t("Worker {pid}", { pid }), t("{used} of {limit} MB", memory)] : [];
  return html`<small class="worker">${[...running, t("Restarts: {restarts}", { restarts })].join(" · ")}</small>`;
}

/** @param {Plugin} plugin @param {() => unknown} enable */
function actions(plugin, enable) {
  const { name, state, enabled, has_settings, isolation } = plugin;
  const off = state === "unloaded";
  // A change to Studio itself takes the connection that would have carried the answer.
  const excused = name === "studio" ? unlessDisconnected : null;
  const takeAway = (/** @type {"plugin.disable" | "plugin.uninstall"} */ method) => async () => {
    const problems = (await call(method, { name }).catch(excused))?.problems ?? [];
    if (problems.length) toast(new Error(problems.join("\n")));
  };
  const disable = () =>
    confirmFirst({
      title: t("Disable {name}?", { name }),
      text:
        name === "studio"
          ? t("This page stops. Only a terminal can bring it back: hostd plugin enable studio")
          : t("Its running calls are cancelled. It stays off, also after a restart."),
      verb: t("Disable"),
      onSubmit: takeAway("plugin.disable"),
    });
  const uninstall = () =>
    confirmFirst({
      title: t("Uninstall {name}?", { name }),
      text: plugin.package
        ? t("The package {name} is removed, with all its plugins. Their data and settings stay.", {
            name: plugin.package,
          })
        : t("The Host forgets its path. Its file, data and settings stay."),
      verb: t("Uninstall"),
      onSubmit: takeAway("plugin.uninstall"),
    });
  const settings = () => openDialog(html`<${SettingsDialog} plugin=${plugin} />`);
  const reload = () => call("plugin.reload", { name }).catch(excused);
  return html`
    ${!off && (has_settings || isolation === "process") && html`<${Button} kind="quiet" onClick=${settings}>${t("Settings")}<//>`}
    ${!off && html`<${Button} onClick=${reload}>${t("Reload")}<//>`}
    ${off && html`<${Button} kind="primary" onClick=${enable}>${enabled ? t("Load") : t("Enable")}<//>`}
    ${(!off || enabled) && html`<${Button} onClick=${disable}>${t("Disable")}<//>`}
    ${plugin.package !== "hostd" && html`<${Button} icon=${ICONS.trash} label=${t("Uninstall")} onClick=${uninstall} />`}
  `;
}
