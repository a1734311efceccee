// Sends messages so that one whose answer was lost can be sent again, and still runs only once.

import { call, isKind, wasCutOff } from "../../core/connection.js";

/** @import { ImagePart, TextPart } from "../../core/protocol.js" */

/** @typedef {(TextPart | ImagePart)[]} Input */

/** Each session's message that may or may not have begun a turn. @type {Map<string, {sent: string, turn_id: string}>} */
const unanswered = new Map();

/** Steers the running turn, or else starts one. @param {string} session_id @param {Input} input */
export async function sendMessage(session_id, input, running = false) {
  const sent = JSON.stringify(input);
  const earlier = unanswered.get(session_id);
  const repeated = earlier?.sent === sent;
  if (running && !repeated) {
    try {
      return await call("turn.steer", { session_id, input });
    } catch (error) {
      if (!isKind(error, "no_turn")) throw error; // else the turn ended meanwhile
    }
  }
  const turn_id = repeated ? earlier.turn_id : newTurnId();
  try {
    await call("turn.start", { session_id, input, turn_id });
    unanswered.delete(session_id);
  } catch (error) {
    if (wasCutOff(error)) unanswered.set(session_id, { sent, turn_id });
    throw error;
  }
}

function newTurnId() {
  const [random] = crypto.getRandomValues(new BigUint64Array(1));
  return `turn-${random.toString(16)}`;
}
