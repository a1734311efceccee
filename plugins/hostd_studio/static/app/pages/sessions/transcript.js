// A session as the page shows it: a fold over its events. An item that changes is replaced, so
// that the view can skip all that are still the same object.

/** @import { Json } from "../../core/html.js" */
/** @import { Event, PlanStep, Progress, Retrying, TurnFinished, Usage } from "../../core/protocol.js" */

/** @typedef {Extract<Event, {seq?: number, time?: string}> & {seq: number, time: string}} Logged */

/**
 * The event that began it, and for a call what has come of it since.
 * @typedef {Json & {seq: number, type: string, turn_id?: string}} Item
 */

/**
 * @typedef {object} Turn
 * @property {string} id
 * @property {string} text What the user asked.
 * @property {string} runtime
 * @property {string} [model]
 * @property {string} status
 * @property {number} start
 * @property {number} end
 * @property {Span[]} spans
 * @property {Usage} usage
 */

/** @typedef {{kind: "tool" | "approval", id: string, name: string, start: number, end?: number}} Span */

const MAX_LIVE_OUTPUT = 20_000;

/** @param {Event} event @returns {event is Logged} */
function isLogged(event) {
  return "seq" in event;
}

/** @param {{approval_id?: string, call_id: string}} event */
function spanId({ approval_id, call_id }) {
  return approval_id ?? call_id;
}

export class Transcript {
  seq = 0;
  /** @type {Item[]} */
  items = [];
  /** @type {Map<string, Turn>} */
  turns = new Map();
  /** @type {Set<string | undefined>} */
  rewound = new Set();
  /** @type {PlanStep[]} */
  plan = [];
  /** @type {Turn | undefined} */
  running;
  /** When the latest turn began, even if it was rewound. */
  lastStart = 0;
  /** The `seq` at which a call last ended. */
  lastCall = 0;
  /** The reply that is on its way. @type {{text: string, reasoning: string, note?: Progress | Retrying}} */
  live = { text: "", reasoning: "" };
  /** A turn's end that the disk refused, until the log goes on. @type {TurnFinished | undefined} */
  unlogged;
  /** Where each unfinished call is in `items`. @type {Map<string, number>} */
  #openCalls = new Map();

  /** @param {Event} event */
  apply(event) {
    if (!isLogged(event)) return this.#preview(event);
    if (event.seq <= this.seq) return;
    this.seq = event.seq;
    this.unlogged = undefined;
    this.#time(event);
    this.#show(event);
  }

  /** Drops what came in deltas: the reply on its way, and the output of running calls. */
  forgetStreams() {
    this.#forgetReply();
    for (const id of this.#openCalls.keys()) this.#amend(id, () => ({ output: undefined }));
  }

  /** The items and turns that no rewind has taken back. */
  standing() {
    return {
      items: this.items.filter((item) => !this.rewound.has(item.turn_id)),
      turns: [...this.turns.values()].filter((turn) => !this.rewound.has(turn.id)),
    };
  }

  #forgetReply() {
    this.live = { text: "", reasoning: "" };
  }

  /** @param {Event} event */
  #preview(event) {
    const { text, reasoning } = this.live;
    if (event.type === "text.delta") this.live = { text: text + event.text, reasoning };
    if (event.type === "reasoning.delta") this.live = { text, reasoning: reasoning + event.text };
    if (event.type === "progress") this.live = { text, reasoning, note: event };
    if (event.type === "model.retrying") this.live = { text: "", reasoning: "", note: event };
    if (event.type === "turn.finished") this.unlogged = event;
    if (event.type === "tool.delta") {
      this.#amend(event.call_id, ({ output = "" }) => ({
        output: (output + event.text).slice(-MAX_LIVE_OUTPUT),
      }));
    }
  }

  /** @param {Logged} event */
  #show(event) {
    const turn = "turn_id" in event ? this.turns.get(event.turn_id ?? "") : undefined;
    switch (event.type) {
      case "message": {
        if (event.role === "assistant") this.#forgetReply();
        const says = event.text || event.reasoning || event.images;
        if (!says || event.source) return;
        const opens = event.role === "user" && turn && !turn.text;
        if (opens) turn.text = event.text || "…";
        this.items.push({ ...event, opens });
        return;
      }
      case "tool.started":
        this.#openCalls.set(event.call_id, this.items.push({ ...event, status: "running" }) - 1);
        return;
      case "approval.requested":
      case "question.asked":
        return this.#amend(event.call_id, () => ({ status: "waiting" }));
      case "approval.resolved":
      case "question.answered":
        return this.#amend(event.call_id, () => ({ status: "running" }));
      case "tool.finished": {
        const { seq, type, time, ...outcome } = event;
        this.#amend(event.call_id, () => ({ ...outcome, ended: time }));
        this.#openCalls.delete(event.call_id);
        this.lastCall = seq;
        return;
      }
      case "notice":
        this.items.push(event);
        return;
      case "plan.updated":
        this.plan = event.plan;
        return;
      case "turn.finished":
        this.#forgetReply();
        this.items.push({ ...event, ms: turn ? turn.end - turn.start : 0, model: turn?.model });
        return;
      case "surface.replaced":
        for (const id of event.turns ?? []) this.rewound.delete(id) || this.rewound.add(id);
        if (event.reason !== "observation" && event.reason !== "pruning")
          this.items.push({ ...event, items: undefined });
    }
  }

  /** @param {Logged} event */
  #time(event) {
    const now = Date.parse(event.time);
    const { type } = event;
    if (type === "turn.started") {
      const { turn_id: id, runtime, route } = event;
      const model = route ? `${route.provider}:${route.model}` : (event.model ?? undefined);
      const begun = { text: "", status: "running", spans: [], usage: {} };
      this.running = { id, runtime, model, start: now, end: now, ...begun };
      this.turns.set(id, this.running);
      this.lastStart = now;
    }
    const turn = this.running;
    if (!turn || !("turn_id" in event) || turn.id !== event.turn_id) return;
    turn.end = now;
    if (type === "tool.started" || type === "approval.requested") {
      const kind = type === "tool.started" ? "tool" : "approval";
      turn.spans.push({ kind, id: spanId(event), name: event.tool, start: now });
    } else if (type === "tool.finished" || type === "approval.resolved") {
      const span = turn.spans.findLast((each) => each.id === spanId(event));
      if (span) span.end = now;
    } else if (type === "turn.finished") {
      Object.assign(turn, { status: event.status, usage: event.usage ?? {} });
      this.running = undefined;
    }
  }

  /** @param {string} callId @param {(call: Item) => Json} change */
  #amend(callId, change) {
    const index = this.#openCalls.get(callId);
    if (index === undefined) return;
    this.items[index] = { ...this.items[index], ...change(this.items[index]) };
  }
}
