"""A stand-in for the hub, and a model of random weights that is small enough to build each run."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest

from hostd_local.child.convert import Checkpoint

CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100.0,
    "vocab_size": 260,
}
SHAPES = {
    "model.embed_tokens": (260, 64),
    "model.norm": (64,),
    "lm_head": (260, 64),
    "model.layers.0.input_layernorm": (64,),
    "model.layers.0.self_attn.q_proj": (64, 64),
    "model.layers.0.self_attn.k_proj": (32, 64),
    "model.layers.0.self_attn.v_proj": (32, 64),
    "model.layers.0.self_attn.o_proj": (64, 64),
    "model.layers.0.post_attention_layernorm": (64,),
    "model.layers.0.mlp.gate_proj": (64, 64),
    "model.layers.0.mlp.up_proj": (64, 64),
    "model.layers.0.mlp.down_proj": (64, 64),
}
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def tokenizer():
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in visible]
    vocabulary = {chr(b if b in visible else 256 + hidden.index(b)): b for b in range(256)}
    special = ["<|im_start|>", "<|im_end|>"]
    return {
        "pre_tokenizer": {"type": "ByteLevel"},
        "model": {"type": "BPE", "vocab": vocabulary | {"ab": 256}, "merges": ["a b"]},
        "added_tokens": [
            {"id": 257 + n, "content": text, "special": True} for n, text in enumerate(special)
        ],
    }


def safetensors(weights):
    table, data = {"__metadata__": {"format": "pt"}}, b""
    for name, values in weights.items():
        raw = (values.view("<u4") >> 16).astype("<u2").tobytes()
        span = [len(data), len(data) + len(raw)]
        table[f"{name}.weight"] = {"dtype": "BF16", "shape": values.shape, "data_offsets": span}
        data += raw
    header = json.dumps(table).encode()
    return len(header).to_bytes(8, "little") + header + data


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Its `weights`, the `files` of its repository, and their conversion, `gguf`."""
    random = np.random.default_rng(1)
    weights = {
        name: random.normal(len(shape) == 1, 0.2, shape).astype("<f4")
        for name, shape in SHAPES.items()
    }
    # So that it writes lowercase letters, and does not stop.
    weights["model.embed_tokens"][:, 0] = 3
    weights["lm_head"][:, 0] = -4
    weights["lm_head"][ord("a") : ord("z") + 1, 0] = 4
    for name in ("self_attn.o_proj", "mlp.down_proj"):
        weights[f"model.layers.0.{name}"][0] = 0
    files = {
        "config.json": json.dumps(CONFIG).encode(),
        "tokenizer.json": json.dumps(tokenizer()).encode(),
        "tokenizer_config.json": json.dumps(
            {"bos_token": "<|im_start|>", "eos_token": "<|im_end|>", "chat_template": CHATML}
        ).encode(),
        "model.safetensors": safetensors(weights),
    }
    folder = tmp_path_factory.mktemp("tiny")
    for name, content in files.items():
        (folder / name).write_bytes(content)
    Checkpoint(folder).convert(folder / "tiny.gguf", lambda done, total: None)
    return SimpleNamespace(weights=weights, files=files, gguf=folder / "tiny.gguf")


class Hub(ThreadingHTTPServer):
    daemon_threads = False

    def __init__(self):
        super().__init__(("127.0.0.1", 0), HubRequest)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}
        self.downloads = []
        """The name and first byte of each."""
        self.token = None
        self.ranges = True
        self.send = lambda name, body, stream: stream.write(body)


class HubRequest(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, parts = self.server, self.path.partition("?")[0].split("/")
        listing = parts[1] == "api"
        files = hub.repositories.get("/".join(parts[3:5] if listing else parts[1:3]))
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.start(401, b"")
        elif files is None:
            self.start(404, b"")
        elif listing:
            body = json.dumps([entry(name, content) for name, content in files.items()]).encode()
            self.start(200, body)
            self.wfile.write(body)
        else:
            name = "/".join(parts[5:])
            first = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.ranges else 0
            hub.downloads.append((name, first))
            self.start(206 if first else 200, files[name][first:])
            hub.send(name, files[name][first:], self.wfile)

    def start(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()

    def log_message(self, *_):
        pass


def entry(name, content):
    size, digest = len(content), hashlib.sha256(content).hexdigest()
    large = {"oid": digest, "size": size, "pointerSize": 130}
    listed = {"type": "file", "path": name, "size": size, "oid": digest[:40]}
    return listed if name.endswith(".json") else listed | {"lfs": large}


@pytest.fixture
def hub():
    with Hub() as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()
