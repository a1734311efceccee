import { useState } from "preact/hooks";
import { approvals } from "../core/approvals.js";
import { html } from "../core/html.js";
import { t } from "../core/i18n.js";
import { useQuery } from "../core/query.js";
import { questions } from "../core/questions.js";
import { link } from "../core/router.js";
import { useStore } from "../core/store.js";
import { ApprovalCard } from "../ui/approval.js";
import { Button } from "../ui/controls.js";
import { ICONS } from "../ui/icons.js";
import { Sheet } from "../ui/layout.js";
import { QuestionCard } from "../ui/question.js";
import { Badge, Empty } from "../ui/states.js";

/** @type {import("./index.js").Page} */
export const page = {
  id: "approvals",
  title: () => t("Approvals"),
  icon: "M3 13l3-8h12l3 8v6H3zM3 13h5l1 3h6l1-3h5",
  needs: ["approval.list"],
  View: Inbox,
};

function Inbox() {
  const waiting = useStore(approvals);
  const asked = useStore(questions);
  return html`<${Sheet}
    title=${page.title()}
    about=${t("What the agents ask, in every session. The first answer counts.")}
    actions=${html`<${NotifyButton} />`}
  >
    ${waiting.map(
      (approval) => html`<${ApprovalCard}
        key=${approval.approval_id}
        approval=${approval}
        origin=${approval.session_id && html`<${SessionLink} id=${approval.session_id} />`}
      />`,
    )}
    ${asked.map(
      (question) => html`<${QuestionCard} key=${question.question_id} asked=${question}
        origin=${html`<${SessionLink} id=${question.session_id} />`} />`,
    )}
    ${
      !waiting.length &&
      !asked.length &&
      html`<${Empty} icon=${ICONS.check} title=${t("Nothing waits for you")}>
        ${t("When an agent needs your consent, the command or the change shows here.")}
      <//>`
    }
  <//>`;
}

/** @param {{id: string}} props */
function SessionLink({ id }) {
  const { data } = useQuery("session.get", { session_id: id });
  return html`<a href=${link(["sessions", id])}>${data?.title || id}</a>`;
}

function NotifyButton() {
  const [permission, setPermission] = useState(window.Notification?.permission);
  if (permission === "granted") return html`<${Badge} tone="good">${t("Notifications are on")}<//>`;
  if (permission !== "default") return html`<${Badge}>${t("Notifications are blocked")}<//>`;
  const ask = async () => setPermission(await Notification.requestPermission());
  return html`<${Button} icon=${ICONS.bell} onClick=${ask}>${t("Notify me")}<//>`;
}
