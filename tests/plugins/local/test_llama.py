"""The converter and the chat templates, against the real llama.cpp."""

import json
import subprocess
import sys
from contextlib import contextmanager

import httpx2
import numpy as np
import pytest

from hostd_local.presets import PRESETS

SHELL = {
    "name": "shell",
    "description": "Run a command.",
    "parameters": {"type": "object", "properties": {"command": {"type": "string"}}},
}


@contextmanager
def serving(path, template):
    job = {"path": str(path), "window": 1024, "key": "secret", "threads": 1, "temperature": 0}
    argv, pipe = [sys.executable, "-m", "hostd_local.child.serve"], subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, text=True) as process:
        try:
            print(json.dumps(job | {"template": template}), file=process.stdin, flush=True)
            url = json.loads(process.stdout.readline())["result"]
            headers = {"Authorization": "Bearer secret", "Connection": "close"}
            with httpx2.Client(
                base_url=url, headers=headers, verify=False, trust_env=False, timeout=60
            ) as client:
                yield client
        finally:
            process.kill()


@pytest.fixture(scope="module", params=PRESETS, ids=lambda preset: preset.template_file)
def llama(request, tiny):
    with serving(tiny.gguf, request.param.template) as client:
        yield client


def next_token_logits(weights, tokens):
    """A Llama layer as transformers defines it, on the weights before conversion."""

    def weight(name):
        return weights.get(name, weights.get(f"model.layers.0.{name}"))

    def norm(x, name):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5) * weight(name)

    def heads(x, name):
        split = (x @ weight(f"self_attn.{name}").T).reshape(len(x), -1, 16)
        return split.repeat(4 // split.shape[1], axis=1)

    def rotate(x):
        angle = np.arange(len(x))[:, None, None] * 100.0 ** (-np.arange(8) / 8)
        turned = (x[..., :8] + 1j * x[..., 8:]) * np.exp(1j * angle)
        return np.concatenate([turned.real, turned.imag], -1)

    embedded = weight("model.embed_tokens")[tokens]
    x = norm(embedded, "input_layernorm")
    query, keys = rotate(heads(x, "q_proj"))[-1], rotate(heads(x, "k_proj"))
    scores = np.exp(np.einsum("hd,thd->th", query, keys) / 4)
    mixed = np.einsum("th,thd->hd", scores / scores.sum(0), heads(x, "v_proj"))
    last = embedded[-1] + weight("self_attn.o_proj") @ mixed.ravel()
    x = norm(last, "post_attention_layernorm")
    gate = weight("mlp.gate_proj") @ x
    last += weight("mlp.down_proj") @ (gate / (1 + np.exp(-gate)) * (weight("mlp.up_proj") @ x))
    return weight("lm_head") @ norm(last, "model.norm")


def test_a_converted_model_predicts_what_the_original_does(llama, tiny):
    body = {"prompt": "Hello there, world", "n_predict": 1, "n_probs": 10}
    [token] = llama.post("/completion", json=body).json()["completion_probabilities"]
    logits = next_token_logits(tiny.weights, list(body["prompt"].encode()))
    expected = logits - np.log(np.exp(logits).sum())
    found = {each["id"]: each["logprob"] for each in token["top_logprobs"]}
    assert list(found.values()) == pytest.approx(expected[list(found)], abs=0.15)


def test_a_template_shows_the_tools_the_past_calls_and_their_results(llama):
    call = {"name": "shell", "arguments": '{"command": "ls"}'}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "What is here?"},
        {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": call}]},
        {"role": "tool", "tool_call_id": "1", "content": "notes.txt"},
    ]
    body = {"messages": messages, "tools": [{"type": "function", "function": SHELL}]}
    prompt = llama.post("/apply-template", json=body).json()["prompt"]
    parts = ["Be brief.", "Run a command.", "What is here?", '{"command": "ls"}', "notes.txt"]
    assert sorted(parts, key=prompt.index) == parts


def test_the_server_answers_nobody_without_its_key(llama):
    body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
    assert llama.post("/v1/chat/completions", json=body).status_code == 200
    stranger = {"Authorization": "Bearer other"}
    assert llama.post("/v1/chat/completions", json=body, headers=stranger).status_code == 401
