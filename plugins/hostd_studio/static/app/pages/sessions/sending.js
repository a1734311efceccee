// Sends messages so that one whose answer was lost can be sent again, and still arrives only once.

import { call, isKind, wasCutOff } from "../../core/connection.js";

/** @import { ImagePart, TextPart } from "../../core/protocol.js" */
/** @import { Store } from "../../core/store.js" */

/** @typedef {(TextPart | ImagePart)[]} Input */
/**
 * A message that may or may not have arrived.
 * @typedef {object} Attempt
 * @property {string} session_id
 * @property {string} text
 * @property {string} id
 * @property {boolean} steers
 * @property {string} [settings] Those of the session, if it was made for this message.
 */

/**
 * Steers the running turn, or else starts one.
 * @param {Pick<Attempt, "session_id" | "steers" | "settings">} target
 * @param {Input} input
 * @param {Store<Attempt | null>} unanswered It is set first, since a reload may cut the call off.
 */
export async function sendMessage(target, input, unanswered) {
  const text = input.map((part) => (part.type === "text" ? part.text : "")).join("");
  const earlier = unanswered.value;
  const again = earlier?.session_id === target.session_id && earlier.text === text;
  const attempt = again ? earlier : { ...target, text, id: newId() };
  unanswered.set(attempt);
  try {
    await deliver(attempt, input, () => unanswered.set({ ...attempt, steers: false }));
  } catch (error) {
    if (!wasCutOff(error) && !again) unanswered.set(null);
    throw error;
  }
}

/** @param {Attempt} attempt @param {Input} input @param {() => void} onTurnEnded */
async function deliver({ session_id, id, steers }, input, onTurnEnded) {
  if (steers) {
    try {
      return await call("turn.steer", { session_id, input, message_id: id });
    } catch (error) {
      if (!isKind(error, "no_turn")) throw error;
      onTurnEnded(); // so that a second try does not steer the turn that this one starts
    }
  }
  return call("turn.start", { session_id, input, turn_id: `turn-${id}` });
}

function newId() {
  const [random] = crypto.getRandomValues(new BigUint64Array(1));
  return random.toString(16);
}
