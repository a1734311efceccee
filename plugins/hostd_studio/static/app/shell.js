// What surrounds every page: navigation, the state of the connection, dialogs and toasts.

import { useEffect, useErrorBoundary } from "preact/hooks";
import { approvals } from "./core/approvals.js";
import { epoch, status, useHas } from "./core/connection.js";
import { html } from "./core/html.js";
import { t } from "./core/i18n.js";
import { language } from "./core/preferences.js";
import { questions } from "./core/questions.js";
import { go, link, route } from "./core/router.js";
import { useStore } from "./core/store.js";
import { PAGES } from "./pages/index.js";
import { Button } from "./ui/controls.js";
import { CurrentDialog } from "./ui/dialog.js";
import { Health } from "./ui/health.js";
import { ICONS, Icon } from "./ui/icons.js";
import { Empty, Spinner } from "./ui/states.js";
import { ToastList } from "./ui/toast-list.js";

/** @import { Children } from "./core/html.js" */
/** @import { Page } from "./pages/index.js" */

export function Shell() {
  const state = useStore(status);
  const everConnected = useStore(epoch) > 0;
  const spoken = useStore(language);
  if (state === "logged-out") {
    return html`<${Empty} icon=${ICONS.lock} title=${t("Log in to Studio")}
      action=${html`<pre class="boxed">hostd studio</pre>`}>
      ${t("Each link works once. Run this in a terminal to get a new one.")}
    <//>`;
  }
  const away = {
    offline: t("Reconnecting. Your drafts are kept. If the Host has stopped, run hostd studio."),
    restarting: t("The Host is restarting. Its turns, approvals and questions will go on."),
  }[/** @type {string} */ (state)];
  return html`
    ${away && html`<div class="offline" role="status">${away}</div>`}
    ${everConnected ? html`<${Frame} key=${spoken} />` : html`<${Spinner} />`}
    <${CurrentDialog} />
    <${ToastList} />
  `;
}

function Frame() {
  const has = useHas();
  const { path, query } = useStore(route);
  const waiting = useStore(approvals).length + useStore(questions).length;
  const online = useStore(status) === "online";
  const pages = PAGES.filter((page) => page.needs.some(has));
  const page = path.length ? pages.find(({ id }) => id === path[0]) : pages[0];
  useShortcuts(pages);
  useEffect(() => {
    const count = waiting ? `(${waiting}) ` : "";
    document.title = `${count}${page ? `${page.title()} · ` : ""}hostd Studio`;
  }, [page, waiting]);
  return html`<div class="frame">
    <nav aria-label=${t("Pages")}>
      <div class="brand"><img src="/icon.svg" alt="" /><span>hostd <i>Studio</i></span></div>
      ${pages.map(
        (each) => html`<a
          key=${each.id}
          href=${link([each.id])}
          title=${each.title()}
          aria-current=${each === page ? "page" : undefined}
        >
          <${Icon} path=${each.icon} /><span class="label">${each.title()}</span>
          ${each.id === "approvals" && waiting > 0 && html`<span class="count">${waiting}</span>`}
        </a>`,
      )}
      <small class="presence">
        <span class="dot ${online ? "good" : "warn"}" />
        <span>${online ? t("Connected") : t("Not connected")}</span>
      </small>
    </nav>
    <main>
      <${Health} />
      <${Contained} key=${page?.id}>
        ${page ? html`<${page.View} path=${path.slice(1)} query=${query} />` : html`<${NoPage} />`}
      <//>
    </main>
  </div>`;
}

function NoPage() {
  return html`<${Empty} icon=${ICONS.search} title=${t("This page is not here")}>
    ${t("The address is wrong, or the page's plugin is not loaded.")}
  <//>`;
}

/** A page that fails takes nothing else with it. @param {{children: Children}} props */
function Contained({ children }) {
  const [error, retry] = useErrorBoundary((error) => console.error(error));
  if (!error) return children;
  return html`<${Empty} icon=${ICONS.alert} title=${t("This page failed")}
    action=${html`<${Button} onClick=${retry}>${t("Try again")}<//>`}>${String(error)}<//>`;
}

/** Outside a field, a digit goes to that page and a slash to its search. @param {Page[]} pages */
function useShortcuts(pages) {
  useEffect(() => {
    function press(/** @type {KeyboardEvent} */ event) {
      const target = /** @type {Element} */ (event.target);
      const modified = event.ctrlKey || event.metaKey || event.altKey;
      if (modified || target.closest("input, textarea, select, dialog")) return;
      const page = pages[Number(event.key) - 1];
      const search = event.key === "/" && document.querySelector("input[type=search]");
      if (page) go([page.id]);
      if (search instanceof HTMLElement) search.focus();
      if (page || search) event.preventDefault();
    }
    addEventListener("keydown", press);
    return () => removeEventListener("keydown", press);
  }, [pages.map(({ id }) => id).join()]);
}
