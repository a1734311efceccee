"""A workflow that an earlier release began must go on in this one."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from temporalio import workflow
from temporalio.client import WorkflowHistory
from temporalio.runtime import Runtime
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from hostd_jobs.fleet.workflow import JobWorkflow

pytestmark = pytest.mark.slow

HISTORIES = sorted(Path(__file__).with_name("histories").glob("*/*.json"))


@pytest.fixture(scope="module", autouse=True)
def runtime():
    Runtime.default()  # the SDK's threads and descriptors last as long as the process


async def replay(file):
    with ThreadPoolExecutor(1) as threads:
        replayer = Replayer(
            workflows=[JobWorkflow],
            workflow_runner=UnsandboxedWorkflowRunner(),
            workflow_task_executor=threads,
            build_id="hostd",
        )
        await replayer.replay_workflow(WorkflowHistory.from_json(file.stem, file.read_text()))


@pytest.mark.parametrize("file", HISTORIES, ids=lambda file: f"{file.parent.name}/{file.stem}")
async def test_a_recorded_history_replays(file):
    await replay(file)


async def test_a_workflow_that_takes_other_steps_does_not(monkeypatch):
    monkeypatch.setattr(workflow, "upsert_memo", lambda memo: None)
    with pytest.raises(workflow.NondeterminismError):
        await replay(HISTORIES[0])
