import { call } from "../core/connection.js";
import { visible } from "../core/format.js";
import { html } from "../core/html.js";
import { t } from "../core/i18n.js";
import { useUnsaved } from "../core/store.js";
import { Button } from "./controls.js";
import { ReplyField } from "./reply-field.js";

/** @import { Children } from "../core/html.js" */
/** @import { QuestionAsked } from "../core/protocol.js" */

/** @param {{asked: QuestionAsked, origin?: Children}} props */
export function QuestionCard({ asked: { question_id, question, options }, origin }) {
  const [typed, changeTyped] = useUnsaved(`question.${question_id}`, "");
  const respond = (/** @type {string | null} */ answer) => () =>
    call("question.respond", { question_id, answer });
  return html`<article class="card approval stack" aria-label=${t("A question for you")}>
    <header class="row wrap">
      <strong>${t("A question for you")}</strong><span class="grow clip">${origin}</span>
    </header>
    <p class="verbatim">${visible(question)}</p>
    ${
      options.length > 0 &&
      html`<div class="row wrap">
        ${options.map((option) => html`<${Button} onClick=${respond(option)}>${visible(option)}<//>`)}
      </div>`
    }
    <div class="row">
      <${ReplyField} label=${t("Your answer")} value=${typed}
        onChange=${(/** @type {string} */ text) => changeTyped(() => text)}
        button=${{ kind: "primary", disabled: !typed.trim(), onClick: respond(typed) }}>${t("Answer")}<//>
      <${Button} onClick=${respond(null)}>${t("Skip")}<//>
    </div>
  </article>`;
}
