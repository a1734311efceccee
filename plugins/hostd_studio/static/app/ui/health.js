// The parts of the Host that are broken or switched off, shown above every page.

import { useState } from "preact/hooks";
import { html } from "../core/html.js";
import { t } from "../core/i18n.js";
import { useQuery } from "../core/query.js";
import { Button } from "./controls.js";
import { Notice, sentence } from "./states.js";

/** It stays closed until something else goes wrong. */
export function Health() {
  const refresh = { on: ["plugin.", "config.", "agent."], everyMs: 10_000 };
  const checks = useQuery("host.health", {}, refresh).data?.checks ?? [];
  const [dismissed, setDismissed] = useState(/** @type {string[]} */ ([]));
  const shown = checks.filter(({ detail }) => !dismissed.includes(detail));
  if (!shown.length) return null;
  const broken = shown.some(({ status }) => status === "error");
  const dismiss = () => setDismissed(checks.map(({ detail }) => detail));
  return html`<div class="health">
    <${Notice} tone=${broken ? "bad" : "warn"}
      action=${html`<${Button} onClick=${dismiss}>${t("Hide")}<//>`}>
      <details open=${broken}>
        <summary>
          ${broken ? t("Not working") : t("Limited")}: ${shown.map(({ name }) => name).join(", ")}
        </summary>
        ${shown.map(({ detail, fix }) => html`<p key=${detail}>${sentence(detail)} ${sentence(fix ?? "")}</p>`)}
      </details>
    <//>
  </div>`;
}
