import base64
import io
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from PIL import Image

from verify.soak.daemon import MAX_HOLD_MS, CappedDaemon

MAX_RSS_MIB = 1_024
_TOKENS = 150_000


@pytest.fixture
def daemon(artifacts):
    """Not started yet, so that a test can fill its home."""
    with CappedDaemon(artifacts, "model_context_window = 1_000_000", start=False) as daemon:
        daemon.add_loop_probe()
        yield daemon


@pytest.fixture
def beside_sessions(daemon, scaled, seed, measure):
    """Starts the daemon. In this block, large sessions run turns, and the loop is measured."""

    def answer(_):
        daemon.model.requests.clear()  # each holds a whole history
        return "Done."

    def work(session, stop, rng):
        with daemon.connect() as client:
            results = []
            while not (results and stop.wait(rng.uniform(0, 20))):  # as a model would think
                results.append(client.call("turn.run", {"session_id": session, "input": "Go on."}))
            return [result["error"] or result["status"] for result in results]

    @contextmanager
    def running():
        daemon.model.default = answer
        daemon.start()
        sessions = [_large_session(daemon) for _ in range(scaled(30, at_least=3))]
        daemon.run("Warm up: the first turn imports its code.", sessions[0])
        daemon.longest_hold()
        stop = threading.Event()
        with ThreadPoolExecutor(len(sessions)) as pool:
            users = [
                pool.submit(work, session, stop, random.Random(f"{seed} {number}"))
                for number, session in enumerate(sessions)
            ]
            try:
                yield
            finally:
                stop.set()
            endings = [ending for user in users for ending in user.result()]
        hold, peak = daemon.longest_hold(), daemon.peak_rss_mib()
        measure(sessions=len(sessions), turns=len(endings), held_ms=hold["held_ms"], rss_mib=peak)
        assert set(endings) == {"completed"}
        assert hold["held_ms"] <= MAX_HOLD_MS, "\n".join(hold["at"])
        assert peak <= MAX_RSS_MIB

    return running


def _large_session(daemon):
    Image.effect_noise((512, 400), 100).save(png := io.BytesIO(), "PNG")  # 200 kB
    image = {"media_type": "image/png", "data": base64.b64encode(png.getvalue()).decode()}
    items, exchanges = [], 150
    for number in range(exchanges):
        pictures = {"images": [image]} if number % 30 == 0 else {}
        items.append({"role": "user", "text": f"Question {number}.", **pictures})
        items.append({"role": "assistant", "text": "and " * (_TOKENS // exchanges)})
    imported = daemon.call("session.import", cwd=str(daemon.workspace), origin="soak", items=items)
    return imported["session_id"]
