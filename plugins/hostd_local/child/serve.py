"""llama.cpp's server for one model, on loopback behind a key, until its input closes."""

import sys

import xllamacpp  # type: ignore[import-untyped]

from . import read_job, report, run_program

WARNINGS_AND_ERRORS = 2


def main() -> None:
    """Start the server, report its address, and run until stdin closes."""
    job = read_job()
    params = xllamacpp.CommonParams()
    params.model.path = job["path"]
    params.n_ctx = job["window"]
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [job["key"]]
    params.ui = params.endpoint_slots = params.warmup = False
    params.verbosity = WARNINGS_AND_ERRORS
    params.cache_ram_mib = 1024
    # Threads that spin while they wait crawl on a machine that is busy with something else.
    params.cpuparams.poll = params.cpuparams_batch.poll = 0
    if job["threads"]:
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = job["threads"]
    if job["template"]:
        params.chat_template = job["template"]
    if job["temperature"] is not None:
        params.sampling.temp = job["temperature"]
    try:
        server = xllamacpp.Server(params)
    except RuntimeError as error:  # llama.cpp has written the cause to stderr
        sys.exit(str(error))
    report(result=server.listening_address)
    sys.stdin.read()


if __name__ == "__main__":
    run_program(main)
