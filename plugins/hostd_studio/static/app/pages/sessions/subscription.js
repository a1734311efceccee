import { useLayoutEffect, useMemo, useState } from "preact/hooks";
import { call, epoch, listen } from "../../core/connection.js";
import { useStore } from "../../core/store.js";
import { Transcript } from "./transcript.js";

const PAGE = 5000;

/**
 * A session's transcript, once it has caught up with the log. After a lost connection it goes on
 * from its last `seq`. However fast events come, the page is drawn once a frame.
 * @param {string} session_id
 */
export function useTranscript(session_id) {
  const transcript = useMemo(() => new Transcript(), [session_id]);
  const [frames, setFrames] = useState(0);
  useLayoutEffect(() => {
    let current = true;
    let catchingUp = false;
    let frame = 0;
    function draw() {
      frame ||= requestAnimationFrame(() => {
        frame = 0;
        setFrames((count) => count + 1);
      });
    }
    // Pages are much quicker than one notification for each event.
    async function catchUpAndFollow() {
      catchingUp = true;
      await call("session.unsubscribe", { session_id });
      for (let more = true; more; ) {
        const page = await call("session.events", {
          session_id,
          after: transcript.seq,
          limit: PAGE,
        });
        if (!current) return;
        for (const event of page.events) transcript.apply(event);
        more = page.more;
      }
      catchingUp = false;
      transcript.forgetStreams(); // the subscription repeats them
      draw();
      await call("session.subscribe", { session_id, after: transcript.seq, so_far: true });
    }
    // The page shows session.get's error, and the session's next change tries again.
    const follow = () =>
      catchUpAndFollow().catch(() => {
        catchingUp = false;
      });
    const stops = [
      listen("session.event", (event) => {
        if (catchingUp || event.session_id !== session_id) return;
        transcript.apply(event);
        draw();
      }),
      // There is no subscription before a session exists, or after another client closes it.
      listen("studio.changed", (change) => {
        const missed = change.session_id === session_id && (change.seq ?? 0) > transcript.seq;
        if (missed && !catchingUp) follow();
      }),
    ];
    follow();
    return () => {
      current = false;
      for (const stop of stops) stop();
      cancelAnimationFrame(frame);
      call("session.unsubscribe", { session_id }).catch(() => {});
    };
  }, [transcript, useStore(epoch)]);
  return frames ? transcript : null;
}
