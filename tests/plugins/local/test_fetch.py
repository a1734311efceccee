import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from types import SimpleNamespace

import httpx2
import huggingface_hub
import pytest

from hostd_local.child import Refusal, fetch
from hostd_local.child.selection import RemoteFile, select

CONTENT = bytes(range(256)) * 40
GGUFS = [
    "m-BF16.gguf",
    "m-F16.gguf",
    "m-Q4_K_M.gguf",
    "mmproj-F16.gguf",
    "Q8_0/m-Q8_0-00001-of-00002.gguf",
    "Q8_0/m-Q8_0-00002-of-00002.gguf",
]


@pytest.fixture
def get(hub, tmp_path, monkeypatch):
    """Fetches the stand-in's repository, and returns the files that it came to."""
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", hub.url)
    template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setenv("HF_TOKEN", "hf_test")
    hub.repositories["o/r"] = {"m.gguf": CONTENT}

    def get():
        fetch.run("o/r", "", "", str(tmp_path / "model"))
        return {path.name: path.read_bytes() for path in (tmp_path / "model").iterdir()}

    def only_the_stand_in(request):
        assert str(request.url).startswith(hub.url)

    hooks = {"request": [only_the_stand_in]}
    with httpx2.Client(verify=False, trust_env=False, event_hooks=hooks) as client:
        monkeypatch.setattr(huggingface_hub.utils._http, "_GLOBAL_CLIENT", client)
        yield get


@pytest.mark.parametrize(
    ("quantization", "file", "chosen"),
    [
        ("", "", GGUFS[2:3]),
        ("F16", "", GGUFS[1:2]),
        ("Q8_0", "", GGUFS[4:]),
        ("", GGUFS[4], GGUFS[4:]),
        ("", GGUFS[0], GGUFS[:1]),
    ],
)
def test_a_name_selects_all_parts_of_one_model(quantization, file, chosen):
    files = [RemoteFile(path, 1) for path in [*GGUFS, "README.md", "model.safetensors"]]
    assert [each.path for each in select(files, quantization, file)] == chosen


def test_a_quantization_that_is_not_there_lists_those_that_are():
    with pytest.raises(Refusal, match=r"m-F16\.gguf, m-Q4_K_M\.gguf"):
        select([RemoteFile(path, 1) for path in GGUFS], "Q4_K", "")


def test_safetensors_are_converted_and_then_deleted(get, hub, tiny):
    hub.repositories["o/r"] = tiny.files | {"onnx/model.onnx": b"unused"}
    assert get() == {"model-Q8_0.gguf": tiny.gguf.read_bytes()}
    assert {name for name, _ in hub.downloads} == set(tiny.files)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"architectures": ["MambaForCausalLM"]}, "Mamba"),
        ({"rope_scaling": {"factor": 8}}, "scaled"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "scaled"),
    ],
)
def test_what_cannot_be_converted_is_refused_before_its_weights(get, hub, tiny, change, reason):
    config = json.dumps(json.loads(tiny.files["config.json"]) | change).encode()
    hub.repositories["o/r"] = tiny.files | {"config.json": config}
    with pytest.raises(Refusal, match=reason):
        get()
    assert ("model.safetensors", 0) not in hub.downloads


@pytest.mark.parametrize(("ranges", "first_byte"), [(True, 1000), (False, 0)])
def test_a_broken_download_goes_on_where_it_stopped(get, hub, tmp_path, ranges, first_byte):
    whole, hub.ranges = hub.send, ranges
    hub.send = lambda name, body, stream: stream.write(body[:1000])
    with pytest.raises(httpx2.HTTPError) as raised:
        get()
    assert fetch.explain(raised.value)[0] == "network"
    assert not (tmp_path / "model").exists()
    hub.send = whole
    assert get() == {"m.gguf": CONTENT}
    assert hub.downloads == [("m.gguf", 0), ("m.gguf", first_byte)]


def test_damaged_bytes_are_never_kept(get, hub):
    whole = hub.send
    hub.send = lambda name, body, stream: stream.write(body[::-1])
    with pytest.raises(Refusal, match="damaged"):
        get()
    hub.send = whole
    assert get() == {"m.gguf": CONTENT}


def test_too_little_room_is_found_before_the_download(get, hub, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=len(CONTENT) - 1))
    with pytest.raises(Refusal, match="cache_dir"):
        get()
    assert hub.downloads == []


def test_of_two_at_once_one_downloads_and_the_other_waits(get, hub, monkeypatch):
    waiting = Event()

    def report(progress):
        if progress["label"].startswith("Waiting"):
            waiting.set()

    monkeypatch.setattr(fetch, "report", report)
    hub.send = lambda name, body, stream: waiting.wait(30) and stream.write(body)
    with ThreadPoolExecutor() as pool:
        results = [pool.submit(get), pool.submit(get)]
    assert [result.result() for result in results] == [{"m.gguf": CONTENT}] * 2
    assert hub.downloads == [("m.gguf", 0)]


def test_a_private_repository_needs_its_token(get, hub, monkeypatch):
    hub.token = "hf_other"
    with pytest.raises(httpx2.HTTPError) as raised:
        get()
    assert "HF_TOKEN" in fetch.explain(raised.value)[1]
    monkeypatch.setenv("HF_TOKEN", hub.token)
    assert get() == {"m.gguf": CONTENT}
