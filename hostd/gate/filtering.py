"""Passes a tool's output through the `hostd_after_call` hooks, before anyone else sees it."""

from dataclasses import replace

from runtime_bridge import Action, HostError, ToolContext, ToolOutput, spill
from runtime_bridge.kernel import Registry

from ..hooks import has_hooks
from .call_environment import CallEnvironment

_HOOK = "hostd_after_call"
# The hook's own error is left out, since it may quote the output.
_WITHHELD = (
    f"The call ran, but its result is withheld, because a {_HOOK} hook failed."
    " The daemon's log has the cause, and `hostd plugin list` shows a plugin that is down."
    " Tell the user, and do not repeat the call."
)


def is_filtered(registry: Registry, env: CallEnvironment) -> bool:
    """Whether a hook must see a session's results first."""
    return has_hooks(registry, _HOOK, env.context.lineage)


async def filtered(
    registry: Registry,
    env: CallEnvironment,
    action: Action,
    output: ToolOutput,
    context: ToolContext,
) -> ToolOutput:
    """The output as the hooks leave it. If it will be cut, all of it is saved to a file."""
    try:
        chain = await env.call_hooks(registry, _HOOK, action=action, output=output, context=context)
    except HostError:
        return ToolOutput(_WITHHELD, failed=True)
    output = chain[-1].value if chain else output
    if len(output.text) <= env.output_limit:
        return output
    return replace(output, text=f"{output.text}\n[{_spill(env, output.text)}]")


def _spill(env: CallEnvironment, text: str) -> str:
    try:
        return spill(env.session.temp_dir(), env.mask(text))
    except OSError as error:  # the folder could not be made
        return f"The rest could not be saved: {error.strerror}"
