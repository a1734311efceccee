// Sends messages so that one whose answer was lost can be sent again, and still arrives only once.

import { call, isKind, wasCutOff } from "../../core/connection.js";

/** @import { ImagePart, TextPart } from "../../core/protocol.js" */

/** @typedef {(TextPart | ImagePart)[]} Input */
/** @typedef {{sent: string, id: string, steers: boolean}} Attempt */

/** Each session's message that may or may not have arrived. @type {Map<string, Attempt>} */
const unanswered = new Map();

/** Steers the running turn, or else starts one. @param {string} session_id @param {Input} input */
export async function sendMessage(session_id, input, running = false) {
  const sent = JSON.stringify(input);
  const earlier = unanswered.get(session_id);
  const attempt = earlier?.sent === sent ? earlier : { sent, id: newId(), steers: running };
  try {
    await deliver(session_id, input, attempt);
    unanswered.delete(session_id);
  } catch (error) {
    if (wasCutOff(error)) unanswered.set(session_id, attempt);
    throw error;
  }
}

/** @param {string} session_id @param {Input} input @param {Attempt} attempt */
async function deliver(session_id, input, attempt) {
  if (attempt.steers) {
    try {
      return await call("turn.steer", { session_id, input, message_id: attempt.id });
    } catch (error) {
      if (!isKind(error, "no_turn")) throw error;
      attempt.steers = false; // the turn ended meanwhile
    }
  }
  return call("turn.start", { session_id, input, turn_id: `turn-${attempt.id}` });
}

function newId() {
  const [random] = crypto.getRandomValues(new BigUint64Array(1));
  return random.toString(16);
}
