# /// script
# dependencies = ["aiohttp"]
# ///
"""Starts an aiohttp server, and never closes it."""

from aiohttp import web

from runtime_bridge import hookimpl


@hookimpl
async def hostd_setup(bridge):
    await (runner := web.AppRunner(web.Application())).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    bridge.add_method("server.use", lambda: bool(runner.addresses))
