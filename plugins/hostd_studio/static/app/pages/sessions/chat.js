import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { approvals, belongsTo } from "../../core/approvals.js";
import { call, epoch } from "../../core/connection.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { questions as allQuestions } from "../../core/questions.js";
import { useStore } from "../../core/store.js";
import { ApprovalCard } from "../../ui/approval.js";
import { Button } from "../../ui/controls.js";
import { openDialog } from "../../ui/dialog.js";
import { ICONS } from "../../ui/icons.js";
import { Disclosure } from "../../ui/layout.js";
import { QuestionCard } from "../../ui/question.js";
import { Notice } from "../../ui/states.js";
import { BackgroundCommands } from "./background.js";
import { CommandOutput, runCommand, useCommands } from "./commands.js";
import { Composer, hasKeyboard, useMessageDraft } from "./composer.js";
import { Entry, LiveReply, Queued } from "./entries.js";
import { Options } from "./options.js";
import { RewindDialog, useUndo } from "./rewind.js";
import { sendMessage } from "./sending.js";

/** @import { Children } from "../../core/html.js" */
/** @import { Item, Transcript } from "./transcript.js" */
/** @import { Session } from "../../core/protocol.js" */

const WINDOW = 100;
const NEAR_END_PX = 80;

/**
 * @param {object} props
 * @param {Session} props.session
 * @param {Transcript} props.transcript
 * @param {() => void} props.reload Asks for `session` again.
 * @param {(() => Promise<unknown>) | false} props.stop Given while a turn runs.
 */
export function Chat({ session, transcript, reload, stop }) {
  const { session_id, proposal } = session;
  const draft = useMessageDraft(`session.${session_id}`);
  const asked = useStore(approvals).filter((each) => belongsTo(each, session_id));
  const questions = useQuestions(session_id);
  const { unlogged } = transcript;
  const running = Boolean(stop);
  const { items } = transcript.standing();
  const undo = useUndo(session_id, transcript);
  const commands = useCommands(session_id);
  const [answered, setAnswered] = useState(/** @type {string | null} */ (null));
  const scroller = useRef(/** @type {HTMLElement | null} */ (null));
  const dock = useRef(/** @type {HTMLElement | null} */ (null));
  const focusWasHere = [scroller, dock].some((part) =>
    part.current?.contains(document.activeElement),
  );
  // A button that goes away, as an answered approval's does, would leave the keyboard nowhere.
  useLayoutEffect(() => {
    if (focusWasHere && document.activeElement === document.body && hasKeyboard()) {
      dock.current?.querySelector("textarea")?.focus();
    }
  });

  async function send(/** @type {import("./sending.js").Input} */ typed) {
    scroller.current?.scrollTo(0, 0);
    try {
      const { input, shown } = await runCommand(session_id, typed);
      setAnswered(shown);
      if (input) await sendMessage({ session_id, steers: running }, input, draft.attempt);
      return Boolean(input);
    } finally {
      reload(); // no event tells that the session's folder has gone
    }
  }

  const latestDraft = useRef(draft);
  latestDraft.current = draft;
  function rewind(/** @type {Item} */ message) {
    function rewound(/** @type {boolean} */ conversation) {
      undo.reload();
      const { text, images, setText, changeImages } = latestDraft.current;
      if (!conversation || text || images.length) return;
      setText(message.text);
      changeImages(() => message.images ?? []);
    }
    openDialog(
      html`<${RewindDialog} session_id=${session_id} message=${message} onRewound=${rewound} />`,
    );
  }

  const waits = asked.length + questions.length > 0;
  const idleHint = session.mode === "plan" ? t("Say what to plan, or what to change") : t("Reply");
  return html`
    <${Log} scroller=${scroller} items=${items} running=${running} streaming=${running && !waits} onRewind=${rewind}>
      ${unlogged && html`<${Notice} tone="bad">${unlogged.error ?? t("The end of this turn is not saved yet.")}<//>`}
      ${!running && undo.open && html`<${Button} onClick=${undo.open}>${t("Undo the rewind")}<//>`}
      ${!running && proposal && html`<${Proposal} session_id=${session_id} turn_id=${proposal} />`}
      ${running && !waits && html`<${LiveReply} ...${transcript.live} />`}
      ${running && unread(session, items).map((each) => html`<${Queued} message=${each} />`)}
      ${asked.map((each) => html`<${ApprovalCard} key=${each.approval_id} approval=${each} />`)}
      ${questions.map((each) => html`<${QuestionCard} key=${each.question_id} asked=${each} />`)}
    <//>
    <footer class="dock" ref=${dock}>
      <${BackgroundCommands} session_id=${session_id} lastCall=${transcript.lastCall} />
      ${answered && html`<${CommandOutput} text=${answered} onClose=${() => setAnswered(null)} />`}
      <${Plan} steps=${transcript.plan} />
      <${Composer} draft=${draft} commands=${commands} onSend=${send} onStop=${stop}
        placeholder=${running ? t("Steer the running turn") : idleHint}>
        <${Options} session=${session} />
      <//>
    </footer>
  `;
}

/**
 * The open questions of a session and its sub-agents. Subscribing tells the Host that somebody is
 * here, without which a job or a sub-agent is not asked to wait.
 * @param {string} session_id
 */
function useQuestions(session_id) {
  useEffect(() => {
    const attend = (/** @type {string | null} */ id) =>
      void call("question.subscribe", { session_id: id }).catch(() => {});
    attend(session_id);
    return () => attend(null);
  }, [session_id, useStore(epoch)]);
  return useStore(allQuestions).filter(({ lineage }) => lineage.includes(session_id));
}

/** The steering that the Host last listed, less what it has logged since. @param {Session} session @param {Item[]} items */
function unread({ steering, seq }, items) {
  if (!steering.length) return [];
  return steering.slice(items.filter((item) => item.seq > seq && item.role === "user").length);
}

/** @param {{session_id: string, turn_id: string}} plan */
function Proposal({ session_id, turn_id }) {
  const accept = () => call("plan.accept", { session_id, turn_id });
  return html`<article class="card approval row wrap" aria-label=${t("The proposed plan")}>
    <p class="grow heading">${t("Nothing changes until you accept this plan. To change it, reply below.")}</p>
    <${Button} kind="primary" onClick=${accept}>${t("Accept the plan")}<//>
  </article>`;
}

/**
 * Only the latest items are in the page, however long the session. While the user reads further
 * up, the first of them is pinned, so that nothing moves.
 * @param {object} props
 * @param {{current: HTMLElement | null}} props.scroller
 * @param {Item[]} props.items
 * @param {boolean} props.running
 * @param {boolean} props.streaming A screen reader holds back what comes meanwhile.
 * @param {(item: Item) => void} props.onRewind
 * @param {Children} props.children
 */
function Log({ scroller, items, running, streaming, onRewind, children }) {
  const [pinned, setPinned] = useState(/** @type {number | null} */ (null));
  const first = Math.max(Math.min(pinned ?? Infinity, items.length - WINDOW), 0);
  // The column is reversed, so 0 is the end, and the browser keeps it there as the log grows.
  const follow = () => setPinned((scroller.current?.scrollTop ?? 0) > -NEAR_END_PX ? null : first);
  const toEnd = () => scroller.current?.scrollTo(0, 0);
  return html`<div class="log-frame">
    <div class="log ${running ? "running" : ""}" ref=${scroller} onScroll=${follow} tabindex="0"
      role="log" aria-label=${t("Chat")} aria-busy=${streaming}>
      <div class="entries">
        ${
          first > 0 &&
          html`<${Button} onClick=${() => setPinned(first - WINDOW)}>
            ${t("Show earlier ({count})", { count: first })}
          <//>`
        }
        ${items.slice(first).map((item) => html`<${Entry} key=${item.seq} item=${item} onRewind=${onRewind} />`)}
        ${children}
      </div>
    </div>
    ${pinned !== null && html`<${Button} icon=${ICONS.down} label=${t("Go to the end")} onClick=${toEnd} />`}
  </div>`;
}

/** @param {{steps: Transcript["plan"]}} props */
function Plan({ steps }) {
  if (!steps.length) return null;
  const done = steps.filter(({ status }) => status === "completed").length;
  const next = steps.find(({ status }) => status === "in_progress");
  const summary = html`
    <strong>${t("Plan")}</strong>
    <span class="grow clip muted">${next?.step}</span>
    <progress max=${steps.length} value=${done} />
    <small>${done}/${steps.length}</small>
  `;
  const list = () =>
    html`<ol tabindex="0">${steps.map(({ step, status }) => html`<li class=${status}>${step}</li>`)}</ol>`;
  return html`<${Disclosure} class="plan" summary=${summary}>${list}<//>`;
}
