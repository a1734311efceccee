// An MCP server's OAuth login. The browser comes back to Studio's port, which tells this page.

import { useState } from "preact/hooks";
import { call } from "../../core/connection.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { Button } from "../../ui/controls.js";
import { bindings, Field, Form } from "../../ui/forms.js";
import { Notice } from "../../ui/states.js";
import { toast } from "../../ui/toasts.js";

/** @param {{name: string}} props */
export function Login({ name }) {
  const [url, setUrl] = useState("");
  const [pasted, setPasted] = useState({ address: "" });

  /** A code works once, so after a failure the login starts again. @param {string} callback_url */
  const finish = (callback_url) =>
    call("mcp.finish_login", { name, callback_url })
      .then(() => toast(t("Logged in")))
      .finally(() => setUrl(""));

  async function begin() {
    const port = Number(location.port || new URL((await call("http.url")).url).port);
    const login = await call("mcp.login", { name, port });
    if (!/^https?:/i.test(login.url))
      throw new Error(t("The server's login page is not a web address."));
    setUrl(login.url);
    call("studio.callback", { state: login.state })
      .then((returned) => finish(returned.url))
      .catch((error) => {
        setUrl("");
        toast(error);
      });
  }

  if (!url) {
    const button = html`<${Button} kind="primary" onClick=${begin}>${t("Log in")}<//>`;
    return html`<${Notice} action=${button}>${t("This server needs you to log in.")}<//>`;
  }
  const actions = html`
    <${Button}>${t("Finish the login")}<//>
    <${Button} kind="quiet" onClick=${() => setUrl("")}>${t("Cancel")}<//>
  `;
  const open = html`<a class="button primary" href=${url} target="_blank" rel="noopener noreferrer">${t("Open the login page")}</a>`;
  return html`
    <${Notice}>${t("Log in at {host}. This page then goes on by itself.", { host: new URL(url).host })}<//>
    <div class="row">${open}</div>
    <${Form} onSubmit=${() => finish(pasted.address.trim())} actions=${actions}>
      <${Field} label=${t("Last address")} hint=${t("If the login ends on a page that does not load, paste its address here.")}>
        <input class="mono" required autocomplete="off" ...${bindings(pasted, setPasted).text("address")} />
      <//>
    <//>
  `;
}
