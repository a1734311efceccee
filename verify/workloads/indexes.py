"""Static package indexes for pip, npm, cargo and Go. Each has one package, whose answer is 42."""

import hashlib
import io
import json
import tarfile
import zipfile
from collections.abc import Mapping
from pathlib import Path


def write_indexes(folder: Path, url: str) -> None:
    """Write the files that a plain web server at `url` must serve."""
    for name, content in (_python() | _npm(url) | _cargo(url) | _go()).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def _python() -> dict[str, str | bytes]:
    wheel, info = "answer-1.0-py3-none-any.whl", "answer-1.0.dist-info"
    files = {
        "answer.py": "print(42)\n",
        f"{info}/METADATA": "Metadata-Version: 2.1\nName: answer\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    return {
        "simple/answer/index.html": f'<!DOCTYPE html><a href="{wheel}">{wheel}</a>',
        f"simple/answer/{wheel}": _zip(files),
    }


def _npm(url: str) -> dict[str, str | bytes]:
    manifest = {"name": "answer", "version": "1.0.0"}
    archive = _tar(
        {"package/package.json": json.dumps(manifest), "package/index.js": "console.log(42)"}
    )
    dist = {"tarball": f"{url}/npm/answer.tgz", "shasum": hashlib.sha1(archive).hexdigest()}
    versions = {"1.0.0": manifest | {"dist": dist}}
    listing = {"name": "answer", "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    return {"npm/answer": json.dumps(listing), "npm/answer.tgz": archive}


def _cargo(url: str) -> dict[str, str | bytes]:
    crate = _tar(
        {
            "answer-1.0.0/Cargo.toml": '[package]\nname = "answer"\nversion = "1.0.0"\n',
            "answer-1.0.0/src/lib.rs": "pub const ANSWER: u8 = 42;",
        }
    )
    entry = {"name": "answer", "vers": "1.0.0", "deps": [], "features": {}, "yanked": False}
    return {
        "cargo/config.json": json.dumps({"dl": f"{url}/crates"}),
        "cargo/an/sw/answer": json.dumps(entry | {"cksum": hashlib.sha256(crate).hexdigest()}),
        "crates/answer/1.0.0/download": crate,
    }


def _go() -> dict[str, str | bytes]:
    module, base = "module example.com/answer\n", "go/example.com/answer/@v"
    files = {"go.mod": module, "answer.go": "package answer\nconst Answer = 42\n"}
    return {
        f"{base}/list": "v1.0.0\n",
        f"{base}/v1.0.0.info": '{"Version": "v1.0.0"}',
        f"{base}/v1.0.0.mod": module,
        f"{base}/v1.0.0.zip": _zip({f"example.com/answer@v1.0.0/{n}": t for n, t in files.items()}),
    }


def _zip(files: Mapping[str, str]) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def _tar(files: Mapping[str, str]) -> bytes:
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()
