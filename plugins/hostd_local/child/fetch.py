"""Downloads a model from Hugging Face into the cache. It is safe to kill at any moment.

It works under a lock in a temporary folder, which it renames at the end. The hub's client lists
files and authenticates, but cannot resume a download, so the bytes are fetched here.
"""

import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import httpx2
import huggingface_hub as hub
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from . import OnProgress, Refusal, read_job, report, run_program
from .selection import RemoteFile, select

CONVERTED_SHARE = 0.54
"""Q8_0 takes 34 bytes for 32 weights, which took 64."""
REPORTS_PER_STAGE = 500


def progress_reporter(label: str) -> OnProgress:
    """Return a callback that reports one stage's progress, at a limited rate."""
    reported = -1

    def on_progress(done: int, total: int) -> None:
        nonlocal reported
        step = done * REPORTS_PER_STAGE // max(total, 1)
        if step != reported:
            reported = step
            report(progress={"label": label, "done": done, "total": total})

    return on_progress


def list_files(repository: str) -> list[RemoteFile]:
    """List all files in a repository."""
    return [
        RemoteFile(entry.path, entry.size, entry.lfs.sha256 if entry.lfs else None)
        for entry in hub.HfApi().list_repo_tree(repository, recursive=True)
        if isinstance(entry, hub.RepoFile)
    ]


def fetch(repository: str, files: Sequence[RemoteFile], folder: Path) -> None:
    """Download the files, convert them if needed, and move the model into `folder`."""
    work = folder.with_name(f".{folder.name}.partial")
    work.mkdir(exist_ok=True)
    to_convert = [file for file in files if file.name.endswith(".safetensors")]
    remove_leftovers(work, files)
    held = sum(path.stat().st_size for path in work.iterdir())
    extra = int(sum(file.size for file in to_convert) * CONVERTED_SHARE)
    require_space(work, sum(file.size for file in files) + extra - held)
    if to_convert:
        from .convert import Checkpoint

        # A model that cannot be converted is refused before its weights are downloaded.
        download_all(repository, [file for file in files if file not in to_convert], work)
        checkpoint = Checkpoint(work)
        download_all(repository, to_convert, work, progress_reporter(f"Downloading {repository}"))
        checkpoint.convert(work / "model-Q8_0.gguf", progress_reporter(f"Converting {repository}"))
    else:
        download_all(repository, files, work, progress_reporter(f"Downloading {repository}"))
    publish(work, folder)


def remove_leftovers(work: Path, files: Sequence[RemoteFile]) -> None:
    """Delete an earlier attempt's files that cannot be resumed, such as a partial conversion."""
    resumable = {file.name: file.size for file in files if file.sha256}
    for path in work.iterdir():
        if path.stat().st_size > resumable.get(path.name, -1):
            path.unlink()


def require_space(folder: Path, needed: int) -> None:
    """Raise `Refusal` unless the disk has `needed` bytes free."""
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise Refusal(
            f"it needs {needed / 1e9:,.1f} GB in {folder.parent}, and {free / 1e9:,.1f} GB are "
            "free. Make room, or set cache_dir under [plugins.local] in config.toml."
        )


def download_all(
    repository: str, files: Sequence[RemoteFile], work: Path, on_progress: OnProgress | None = None
) -> None:
    """Download the files into `work`, reporting their combined progress."""
    before, total = 0, sum(file.size for file in files)
    for file in files:
        url = hub.hf_hub_url(repository, file.path)
        for size in download(url, file, work / file.name):
            if on_progress:
                on_progress(before + size, total)
        before += file.size


def download(url: str, file: RemoteFile, target: Path) -> Iterator[int]:
    """Download or resume one file, yielding its size as it grows, and verify it."""
    with target.open("a+b") as stream:
        yield (size := stream.tell())
        stream.seek(0)
        digest = hashlib.file_digest(stream, "sha256")
        if size < file.size:
            headers = build_hf_headers() | ({"Range": f"bytes={size}-"} if size else {})
            timeout = hub.constants.HF_HUB_DOWNLOAD_TIMEOUT
            with hub.get_session().stream("GET", url, headers=headers, timeout=timeout) as response:
                hub.hf_raise_for_status(response)
                if response.status_code != httpx2.codes.PARTIAL_CONTENT:
                    size, digest = stream.truncate(0), hashlib.sha256()
                for chunk in response.iter_bytes():
                    size += stream.write(chunk)
                    digest.update(chunk)
                    if size > file.size:
                        break
                    yield size
    if size != file.size or file.sha256 not in (None, digest.hexdigest()):
        target.unlink()
        raise Refusal(f"{file.name} arrived damaged, and was deleted. Try again.")


def publish(work: Path, folder: Path) -> None:
    """Sync the GGUF files, delete the others, and rename the folder into place."""
    for path in work.iterdir():
        if path.suffix == ".gguf":
            with path.open("rb") as stream:
                os.fsync(stream.fileno())
        else:
            path.unlink()
    work.rename(folder)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the lock for one model's folder, waiting for any other download of it."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f".{folder.name}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            report(progress={"label": "Waiting for another download of the same model"})
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def run(repository: str, quantization: str, file: str, folder: str | None) -> int:
    """Return the size of the download. Without a folder, only find that out."""
    files = select(list_files(repository), quantization, file)
    if folder:
        with locked(Path(folder)):
            if not any(Path(folder).glob("*.gguf")):
                fetch(repository, files, Path(folder))
    return sum(each.size for each in files)


def explain(error: Exception) -> tuple[str, str]:
    """Return an error's failure kind, and the message for the user."""
    host = httpx2.URL(hub.constants.ENDPOINT).host
    match error:
        case HfHubHTTPError() if error.response.status_code in (401, 403, 404):
            return "bad_request", (
                f"{host} answered {error.response.status_code}. Check the name; "
                "a private or gated model also needs HF_TOKEN."
            )
        case HfHubHTTPError():
            return "network", f"{host} answered {error.response.status_code}."
        case OfflineModeIsEnabled():
            return "bad_request", "HF_HUB_OFFLINE is set. Unset it, or name a GGUF file by path."
        case httpx2.HTTPError():
            return "network", f"the connection to {host} failed ({error}). What arrived is kept."
        case _:
            return "bad_request", str(error)


def main() -> None:
    """Run the job from stdin, and report its result or its error."""
    try:
        report(result=run(**read_job()))
    except (Refusal, httpx2.HTTPError, OSError) as error:
        kind, message = explain(error)
        report(error={"kind": kind, "message": message})
        sys.exit(1)


if __name__ == "__main__":
    run_program(main)
