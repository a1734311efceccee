import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { approvals, belongsTo } from "../../core/approvals.js";
import { call, isKind } from "../../core/connection.js";
import { html } from "../../core/html.js";
import { t } from "../../core/i18n.js";
import { useDraft, useStore } from "../../core/store.js";
import { ApprovalCard } from "../../ui/approval.js";
import { approvalPolicies, ModelInput, sandboxModes, useRuntimes } from "../../ui/choices.js";
import { Button, Select } from "../../ui/controls.js";
import { openDialog } from "../../ui/dialog.js";
import { ICONS } from "../../ui/icons.js";
import { Disclosure } from "../../ui/layout.js";
import { Notice } from "../../ui/states.js";
import { toast } from "../../ui/toasts.js";
import { CommandHints, CommandOutput, runCommand, useCommands } from "./commands.js";
import { Composer, hasKeyboard } from "./composer.js";
import { Entry, LiveReply } from "./entries.js";
import { QuestionCard, useQuestions } from "./questions.js";
import { RewindDialog, useUndo } from "./rewind.js";

/** @import { Children } from "../../core/html.js" */
/** @import { Item, Transcript } from "./transcript.js" */
/** @import { HistoryChange, ImagePart, RewindChanges, Session, TextPart } from "../../core/protocol.js" */

const WINDOW = 100;
const NEAR_END_PX = 80;

/** @param {{session: Session, transcript: Transcript}} props */
export function Chat({ session, transcript }) {
  const { session_id } = session;
  const [text, setText] = useDraft(`session.${session_id}`, "");
  const asked = useStore(approvals).filter((each) => belongsTo(each, session_id));
  const questions = useQuestions(session_id);
  const { unlogged } = transcript;
  const running = Boolean(transcript.running) && !unlogged;
  const { items } = transcript.standing();
  const undo = useUndo(session_id, items.at(-1));
  const commands = useCommands();
  const [answered, setAnswered] = useState(/** @type {string | null} */ (null));
  const scroller = useRef(/** @type {HTMLElement | null} */ (null));
  const draft = useRef(text);
  draft.current = text;
  const dock = useRef(/** @type {HTMLElement | null} */ (null));
  const focusWasHere = scroller.current?.contains(document.activeElement);
  // A button that goes away, as an answered approval's does, would leave the keyboard nowhere.
  useLayoutEffect(() => {
    if (focusWasHere && document.activeElement === document.body && hasKeyboard()) {
      dock.current?.querySelector("textarea")?.focus();
    }
  });

  async function send(/** @type {(TextPart | ImagePart)[]} */ typed) {
    scroller.current?.scrollTo(0, 0);
    const { input, shown } = await runCommand(commands, session_id, typed);
    setAnswered(shown);
    if (!input) return;
    try {
      if (running) await call("turn.steer", { session_id, input });
      else await call("turn.start", { session_id, input });
      if (running) toast(t("The agent will read this at its next step."));
    } catch (error) {
      if (!isKind(error, "no_turn")) throw error;
      await call("turn.start", { session_id, input }); // the turn ended meanwhile
    }
  }

  function rewind(/** @type {Item} */ message) {
    function rewound(/** @type {RewindChanges | HistoryChange} */ outcome) {
      if (outcome.turns && !draft.current) setText(message.text);
      if (!outcome.turns && "files" in outcome && outcome.files.length) undo.noteFilesRewound();
    }
    openDialog(
      html`<${RewindDialog} session_id=${session_id} message=${message} onRewound=${rewound} />`,
    );
  }

  const stop = running && (() => call("turn.cancel", { session_id }));
  return html`
    <${Log} scroller=${scroller} items=${items} running=${running} onRewind=${rewind}>
      ${unlogged && html`<${Notice} tone="bad">${unlogged.error ?? t("The end of this turn is not saved yet.")}<//>`}
      ${!running && undo.steps > 0 && html`<${Button} onClick=${undo.run}>${t("Undo the rewind")}<//>`}
      ${asked.map((each) => html`<${ApprovalCard} key=${each.approval_id} approval=${each} />`)}
      ${questions.map((each) => html`<${QuestionCard} key=${each.question_id} asked=${each} />`)}
      ${running && !asked.length && html`<${LiveReply} ...${transcript.live} />`}
    <//>
    <footer class="dock" ref=${dock}>
      <${Plan} steps=${transcript.plan} />
      ${answered && html`<${CommandOutput} text=${answered} onClose=${() => setAnswered(null)} />`}
      <${CommandHints} commands=${commands} text=${text} onPick=${setText} />
      <${Composer} text=${text} setText=${setText} onSend=${send} onStop=${stop}
        placeholder=${running ? t("Steer the running turn") : t("Reply")}>
        <${Options} session=${session} />
      <//>
    </footer>
  `;
}

/**
 * Only the latest items are in the page, however long the session. While the user reads further
 * up, the first of them is pinned, so that nothing moves.
 * @param {object} props
 * @param {{current: HTMLElement | null}} props.scroller
 * @param {Item[]} props.items
 * @param {boolean} props.running
 * @param {(item: Item) => void} props.onRewind
 * @param {Children} props.children
 */
function Log({ scroller, items, running, onRewind, children }) {
  const [pinned, setPinned] = useState(/** @type {number | null} */ (null));
  const first = Math.max(Math.min(pinned ?? Infinity, items.length - WINDOW), 0);
  // The column is reversed, so 0 is the end, and the browser keeps it there as the log grows.
  const follow = () => setPinned((scroller.current?.scrollTop ?? 0) > -NEAR_END_PX ? null : first);
  const toEnd = () => scroller.current?.scrollTo(0, 0);
  return html`<div class="log-frame">
    <div class="log ${running ? "running" : ""}" ref=${scroller} onScroll=${follow} tabindex="0"
      role="log" aria-label=${t("Chat")} aria-busy=${running}>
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
    html`<ol>${steps.map(({ step, status }) => html`<li class=${status}>${step}</li>`)}</ol>`;
  return html`<${Disclosure} class="plan" summary=${summary}>${list}<//>`;
}

/** They hold from the next turn on. @param {{session: Session}} props */
function Options({ session }) {
  const update = (/** @type {string} */ name) => (/** @type {string} */ value) =>
    call("session.update", { session_id: session.session_id, [name]: value });
  const changeModel = (/** @type {any} */ event) =>
    update("model")(event.target.value.trim()).catch(toast);
  const [typedModel, setTypedModel] = useState(/** @type {string | null} */ (null));
  return html`
    <${Select} label=${t("Runtime")} options=${useRuntimes()} value=${session.runtime}
      onChange=${update("runtime")} />
    <${Select} label=${t("Approvals")} options=${approvalPolicies()} value=${session.approval_policy}
      onChange=${update("approval_policy")} />
    <${Select} label=${t("Sandbox")} options=${sandboxModes()} value=${session.sandbox_mode}
      onChange=${update("sandbox_mode")} />
    <${ModelInput} aria-label=${t("Model")} placeholder=${t("Default model")} sessionId=${session.session_id}
      value=${typedModel ?? session.model ?? ""} onChange=${changeModel} onBlur=${() => setTypedModel(null)}
      onInput=${(/** @type {any} */ event) => setTypedModel(event.target.value)} />
  `;
}
