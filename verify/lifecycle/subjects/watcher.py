# /// script
# dependencies = ["watchdog"]
# ///
"""Starts a watchdog observer, and never stops it."""

from watchdog.events import FileSystemEventHandler
from watchdog.observers import Observer

from runtime_bridge import hookimpl


@hookimpl
def hostd_setup(bridge):
    observer = Observer()
    observer.schedule(FileSystemEventHandler(), str(bridge.data_dir), recursive=True)
    observer.start()
    bridge.add_method("watcher.use", lambda: observer.is_alive())
