import { useLayoutEffect, useMemo, useState } from "preact/hooks";
import { call, epoch, listen } from "../../core/connection.js";
import { useStore } from "../../core/store.js";
import { Transcript } from "./transcript.js";

/**
 * A session's transcript, once it has caught up with the log. After a lost connection it goes on
 * from its last `seq`. However fast events come, the page is drawn once a frame.
 * @param {string} session_id
 */
export function useTranscript(session_id) {
  const transcript = useMemo(() => new Transcript(), [session_id]);
  const [frames, setFrames] = useState(0);
  useLayoutEffect(() => {
    let logEnd = Infinity;
    let frame = 0;
    function draw() {
      if (frame || transcript.seq < logEnd) return;
      frame = requestAnimationFrame(() => {
        frame = 0;
        setFrames((count) => count + 1);
      });
    }
    const stop = listen("session.event", (event) => {
      if (event.session_id !== session_id) return;
      transcript.apply(event);
      draw();
    });
    transcript.forgetPreview(); // it would have a gap
    call("session.subscribe", { session_id, after: transcript.seq }).then(
      ({ seq }) => {
        logEnd = seq;
        draw();
      },
      () => {}, // session.get fails alike, and the page shows its error
    );
    return () => {
      stop();
      cancelAnimationFrame(frame);
      call("session.unsubscribe", { session_id }).catch(() => {});
    };
  }, [transcript, useStore(epoch)]);
  return frames ? transcript : null;
}
