"""A task that overflows the window of a real Ollama and a real llama.cpp, serving a small model.

The model is too small to call tools when it should. So a relay passes each request to the real
server, which counts it and may refuse it, and then answers with the next scripted call.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest

from .kit import CHECKOUT, NotRun, wait_until

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TASK = "TASK-4711: read the files, and report what is in them."
WINDOW = 4_096
TEMPLATE = """\
{{ if .Tools }}<|im_start|>system
{{ range .Tools }}{{ . }}{{ end }}<|im_end|>
{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
</tool_call>{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""

pytestmark = pytest.mark.on_request("it downloads a model: make verify-local_servers")


def find(program, package):
    """Each needs a prefix of its own, since they bring different builds of one library."""
    prefix = CHECKOUT / ".tools" / package
    if found := shutil.which(program) or shutil.which(prefix / "bin" / program):
        return found
    raise NotRun(f"run: micromamba create -y -p {prefix} -c conda-forge '{package}=*=cpu*'")


@pytest.fixture(scope="module")
def gguf():
    """The model, as the local plugin downloads and converts it."""
    folder = CHECKOUT / ".tools" / "small-model"
    if not any(folder.glob("*.gguf")):
        job = json.dumps(
            {"repository": MODEL, "quantization": "", "file": "", "folder": str(folder)}
        )
        argv = [sys.executable, "-m", "hostd_local.child.fetch"]
        done = subprocess.run(argv, input=job, capture_output=True, text=True)
        if done.returncode:
            raise NotRun(f"{MODEL} could not be fetched: {(done.stdout + done.stderr)[-300:]}")
    return next(folder.glob("*.gguf"))


@contextmanager
def serving(kind, gguf, folder):
    """Run a server with one thread, and yield a client for it."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address = f"127.0.0.1:{port}"
    env = {"HOME": str(folder), "PATH": os.defpath, "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}
    env["HTTPS_PROXY"] = f"http://{address}"  # it is no proxy, so nothing leaves this machine
    if kind == "ollama":
        argv = [find("ollama", "ollama"), "serve"]
    else:
        options = ["--threads", "1", "--ctx-size", str(WINDOW), "--port", str(port)]
        template = CHECKOUT / "plugins/hostd_local/templates/smollm2.jinja"
        argv = [
            find("llama-server", "llama.cpp"),
            "-m",
            gguf,
            "--chat-template-file",
            template,
            *options,
        ]
    with (
        (folder / "server.log").open("w") as log,
        subprocess.Popen(argv, env=env, stdout=log, stderr=log) as process,
        httpx2.Client(base_url=f"http://{address}", trust_env=False, timeout=600) as client,
    ):

        def is_up():
            with suppress(httpx2.TransportError):
                return client.get("/v1/models").is_success

        try:
            assert wait_until(is_up, 120)
            if kind == "ollama":
                modelfile = f'FROM {gguf}\nPARAMETER num_thread 1\nTEMPLATE """{TEMPLATE}"""\n'
                (folder / "Modelfile").write_text(modelfile)
                create = [argv[0], "create", "small"]
                subprocess.run(create, cwd=folder, env=env, check=True, capture_output=True)
            yield client
        finally:
            process.terminate()


class Relay(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(self.server.real.get(self.path))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path != "/v1/chat/completions":
            return self.answer(self.server.real.post(self.path, json=body))
        body.pop("stream_options")
        body |= {"stream": False, "max_tokens": min(body.get("max_tokens", 16), 16)}
        response = self.server.real.post(self.path, json=body)
        if not response.is_success:
            return self.answer(response)
        reply = response.json()
        message = {"content": reply["choices"][0]["message"].get("content") or "Done."}
        if body.get("tools"):
            self.server.accepted.append(body)
            if command := next(self.server.commands, None):
                function = {"name": "shell", "arguments": json.dumps({"command": command})}
                message = {"tool_calls": [{"id": os.urandom(4).hex(), "function": function}]}
        reply["choices"] = [{"message": message, "finish_reason": "stop"}]
        return self.answer(httpx2.Response(200, json=reply))

    def answer(self, response):
        self.send_response(response.status_code)
        self.end_headers()
        self.wfile.write(response.content)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module", params=["ollama", "llama.cpp"])
def server(request, gguf, tmp_path_factory):
    with (
        serving(request.param, gguf, tmp_path_factory.mktemp("server")) as real,
        ThreadingHTTPServer(("127.0.0.1", 0), Relay) as relay,
    ):
        relay.real, relay.kind = real, request.param
        threading.Thread(target=relay.serve_forever).start()
        yield relay
        relay.shutdown()


@pytest.fixture
def daemon(make_daemon, server):
    server.accepted, server.commands = [], iter(())
    url = f"http://127.0.0.1:{server.server_port}/v1"
    config = f'[model_providers.real]\nbase_url = "{url}"\nwire_api = "chat"'
    return make_daemon(f"{config}\n[plugins.memory]\nenabled = false")


def prompt_of(server, body):
    """The text that the model got. llama.cpp refuses what does not fit, and Ollama cuts it."""
    if server.kind == "llama.cpp":
        return server.real.post("/apply-template", json=body).json()["prompt"]
    shown = server.real.post("/v1/chat/completions", json=body | {"_debug_render_only": True})
    return shown.json()["_debug_info"]["rendered_template"]


def test_the_task_is_in_every_request_of_work_that_overflows_the_window(server, daemon):
    # Digits take a token each, which is over three times what hostd estimates.
    (daemon.workspace / "numbers").write_text(" ".join(map(str, range(2_000))))
    server.commands = iter(["cat numbers"] * 3)
    session = daemon.session(model="real:small")
    result = daemon.client.call("turn.run", {"session_id": session, "input": TASK}, timeout=1_800)
    assert (result["error"], result["usage"]["cost"]) == (None, 0)
    assert daemon.call("model.describe", session_id=session)["context_window"] == WINDOW
    assert daemon.events(session, "surface.replaced")
    assert len(server.accepted) == 4
    assert all(TASK in prompt_of(server, body) for body in server.accepted)


def test_a_task_that_cannot_fit_stops_with_the_way_out(server, daemon):
    done = daemon.cli("run", "--model", "real:small", f"{TASK} {'1234567 ' * 700}")
    way_out = "OLLAMA_CONTEXT_LENGTH" if server.kind == "ollama" else "--ctx-size"
    assert (done.returncode, server.accepted) == (1, [])
    assert way_out in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("server", ["ollama"], indirect=True)
def test_control_ollama_alone_drops_the_task(server):
    said = [("user", TASK), ("assistant", "1234567 " * 700), ("user", "Go on.")]
    body = {"model": "small", "messages": [{"role": role, "content": text} for role, text in said]}
    assert TASK not in prompt_of(server, body)
