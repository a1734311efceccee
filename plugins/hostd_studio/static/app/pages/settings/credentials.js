import { useState } from "preact/hooks";
import { call } from "../../core/connection.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useQuery } from "../../core/query.js";
import { Button } from "../../ui/controls.js";
import { confirmFirst, Dialog, openDialog } from "../../ui/dialog.js";
import { bindings, Field } from "../../ui/forms.js";
import { ICONS } from "../../ui/icons.js";
import { Section } from "../../ui/layout.js";
import { Badge, Loaded } from "../../ui/states.js";

/** @import { CredentialStatus } from "../../core/protocol.js" */

export function Credentials() {
  const status = useQuery("credentials.status", {}, { on: ["credentials.", "config."] });
  const add = html`<${Button} icon=${ICONS.plus} onClick=${() => askForSecret()}>${t("Add a secret")}<//>`;
  const list = (/** @type {{credentials: CredentialStatus[]}} */ { credentials }) =>
    html`<div class="list">${credentials.map(row)}</div>`;
  return html`<${Section} title=${t("Credentials")} actions=${add}
    about=${t("A secret can be written here, but never read back.")}>
    <${Loaded} query=${status}>${list}<//>
  <//>`;
}

/** @param {CredentialStatus} credential */
function row({ name, present, source }) {
  const remove = () =>
    confirmFirst({
      title: t("Remove {name}?", { name }),
      text: t("The secret is erased from auth.json."),
      verb: t("Remove"),
      onSubmit: () => call("credentials.set", { name, value: null }),
    });
  const origin = source === "environment" ? t("From the environment") : t("Stored");
  return html`<article class="row wrap" key=${name} aria-label=${name}>
    <div class="grow row heading">
      <code class="clip">${name}</code>
      <${Badge} tone=${present ? "good" : "plain"}>${present ? origin : t("Not set")}<//>
    </div>
    ${source === "auth.json" && html`<${Button} kind="quiet" icon=${ICONS.trash} label=${t("Remove")} onClick=${remove} />`}
    ${source !== "environment" && html`<${Button} onClick=${() => askForSecret(name)}>${present ? t("Replace") : t("Set")}<//>`}
  </article>`;
}

/** @param {string} [name] */
export function askForSecret(name) {
  openDialog(html`<${SecretDialog} name=${name} />`);
}

/** @param {{name?: string}} props */
function SecretDialog({ name }) {
  const [secret, setSecret] = useState({ name: name ?? "", value: "" });
  const { text } = bindings(secret, setSecret);
  return html`<${Dialog} title=${name ?? t("Add a secret")} verb=${t("Save")}
    onSubmit=${() => call("credentials.set", secret)}>
    ${!name && html`<${Field} label=${t("Name")} hint=${t("A variable's name: letters, digits and underscores, with no digit first.")}><input required class="mono" placeholder="GITHUB_TOKEN" ...${text("name")} /><//>`}
    <${Field} label=${t("Secret")}><input required type="password" autocomplete="off" ...${text("value")} /><//>
  <//>`;
}
