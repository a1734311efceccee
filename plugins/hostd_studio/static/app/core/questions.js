// The questions that wait, in all sessions. They are followed whichever page is showing.

import { call, epoch, listen } from "./connection.js";
import { Store } from "./store.js";

export const questions = new Store(/** @type {import("./protocol.js").OpenQuestion[]} */ ([]));

export function followQuestions() {
  async function refresh() {
    const waiting = await call("question.list").catch(() => null);
    if (waiting) questions.set(waiting.questions);
  }
  epoch.watch(refresh);
  listen("studio.changed", ({ type }) => type.startsWith("question.") && refresh());
}
