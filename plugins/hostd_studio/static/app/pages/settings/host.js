// The running Host, and its hand-over to a new process.

import { useEffect } from "preact/hooks";
import { call, listen, reconnect, unlessDisconnected } from "../../core/connection.js";
import { moment, visible } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { Store, useStore } from "../../core/store.js";
import { Button } from "../../ui/controls.js";
import { Dialog, openDialog } from "../../ui/dialog.js";
import { Facts, Section } from "../../ui/layout.js";
import { Failure, Loaded, Notice } from "../../ui/states.js";

/** @import { HostInfo } from "../../core/protocol.js" */

/** A restart that this page asked for: the work that it waits for, or why it failed. */
const handOver = new Store(/** @type {{work?: string[], error?: Error}} */ ({}));

export function Host() {
  const info = useQuery("host.info", {}, { on: ["turn."] });
  const { work, error } = useStore(handOver);
  useEffect(() => () => void (handOver.value.error && handOver.set({})), []);
  const facts = (/** @type {HostInfo} */ host) => [
    [t("Version"), `${host.version} · ${host.build}`],
    [t("Running since"), moment(host.started)],
    [t("Running turns"), String(host.turns)],
    [t("Kept running by"), host.kept_alive_by.join(", ")],
  ];
  const ask = () => openDialog(html`<${RestartDialog} />`);
  return html`<${Section} title=${t("The Host")}
    actions=${html`<${Button} disabled=${Boolean(work)} onClick=${ask}>${t("Restart the Host")}<//>`}>
    ${error && html`<${Failure} error=${error} />`}
    ${work && html`<${Notice} action=${html`<${Button} onClick=${reconnect}>${t("Call it off")}<//>`}>${progress(work)}<//>`}
    <div class="card">
      <${Loaded} query=${info}>${(/** @type {HostInfo} */ host) => html`<${Facts} facts=${facts(host)} />`}<//>
    </div>
  <//>`;
}

/** @param {string[]} work */
function progress(work) {
  return work.length
    ? [t("The restart waits for this work. Stop it to go on sooner."), ...work].join("\n")
    : t("Checking that the installed version starts.");
}

function RestartDialog() {
  const ending = useQuery("background.list", {}).data?.commands ?? [];
  return html`<${Dialog} title=${t("Restart the Host?")} verb=${t("Restart")} onSubmit=${() => void restart()}>
    <p class="muted">
      ${t("The installed version takes over, once running calls have ended. Turns, approvals and questions go on. If that version does not start, this one stays.")}
    </p>
    ${ending.length > 0 && html`<${Notice}>${t("These running commands will end:")}<//>`}
    ${ending.map(({ command }) => html`<pre class="boxed">${visible(command)}</pre>`)}
  <//>`;
}

async function restart() {
  handOver.set({ work: [] });
  const stop = listen("host.waiting", ({ work }) => handOver.set({ work }));
  try {
    await call("host.restart").catch(unlessDisconnected);
    handOver.set({});
  } catch (error) {
    handOver.set({ error: /** @type {Error} */ (error) });
  }
  stop();
}
