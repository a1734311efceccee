// The questions that a session's tools put to the user, and the card that answers one.

import { useEffect, useState } from "preact/hooks";
import { call, epoch, listen } from "../../core/connection.js";
import { visible } from "../../core/format.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useStore, useUnsaved } from "../../core/store.js";
import { Button } from "../../ui/controls.js";
import { ReplyField } from "../../ui/reply-field.js";

/** @import { QuestionAsked } from "../../core/protocol.js" */

/** The open questions of a session and its sub-agents. @param {string} session_id */
export function useQuestions(session_id) {
  const [open, setOpen] = useState(/** @type {QuestionAsked[]} */ ([]));
  const connection = useStore(epoch);
  useEffect(() => {
    const stop = listen("question.event", (event) =>
      setOpen((before) => {
        const others = before.filter((each) => each.question_id !== event.question_id);
        return event.type === "question.asked" ? [...others, event] : others;
      }),
    );
    call("question.subscribe", { session_id }).then(
      ({ questions }) => setOpen(questions),
      () => setOpen([]),
    );
    return () => {
      stop();
      call("question.subscribe", { session_id: null }).catch(() => null);
    };
  }, [session_id, connection]);
  return open;
}

/** @param {{asked: QuestionAsked}} props */
export function QuestionCard({ asked: { question_id, question, options } }) {
  const [typed, changeTyped] = useUnsaved(`question.${question_id}`, "");
  const respond = (/** @type {string | null} */ answer) => () =>
    call("question.respond", { question_id, answer });
  return html`<article class="card approval stack" aria-label=${t("A question for you")}>
    <strong>${t("A question for you")}</strong>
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
