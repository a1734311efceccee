from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostd_local.sources import HubModel, cache_of, parse
from runtime_bridge import ModelError

HOME = Path("/home/user")


@pytest.mark.parametrize(
    ("name", "meaning"),
    [
        ("/models/My Model.gguf", Path("/models/My Model.gguf")),
        ("~/a.gguf", HOME / "a.gguf"),
        ("owner/repo-1.5B", HubModel("owner/repo-1.5B")),
        ("hf.co/owner/repo:q4_k_m", HubModel("owner/repo", "Q4_K_M")),
        ("owner/repo/Q8/a.gguf", HubModel("owner/repo", file="Q8/a.gguf")),
        ("https://huggingface.co/o/r/blob/main/a.gguf", HubModel("o/r", file="a.gguf")),
    ],
)
def test_a_name_is_a_path_or_a_repository(name, meaning):
    assert parse(name, HOME) == meaning


@pytest.mark.parametrize(
    "name", ["gpt-5", "a.gguf", "./a.gguf", "models/a.gguf", "o/r/../a.gguf", "/a\0", "/" * 5000]
)
def test_any_other_name_is_refused_with_the_forms_that_work(name):
    with pytest.raises(ModelError, match=r"full path .* owner/repo"):
        parse(name, HOME)


@settings(derandomize=True, database=None, max_examples=100, deadline=None)
@given(st.lists(st.sampled_from(["a", "a/", "/", "..", ".", ":", ".gguf"]), max_size=6))
def test_a_download_always_lands_three_folders_below_the_cache(pieces):
    try:
        source = parse("a/" + "".join(pieces), HOME)
    except ModelError:
        return
    assert source.folder(Path("/cache")).resolve().parents[2] == Path("/cache")


def test_the_cache_follows_the_setting_then_xdg_then_home():
    env = {"HOME": str(HOME), "XDG_CACHE_HOME": "/xdg"}
    assert cache_of(env, "~/big") == HOME / "big"
    assert cache_of(env, "/mnt/big") == Path("/mnt/big")
    assert cache_of(env, None) == Path("/xdg/hostd/models")
    assert cache_of({"HOME": str(HOME)}, None) == HOME / ".cache/hostd/models"
