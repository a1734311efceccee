"""What a Host that was killed leaves behind: the homes of its servers."""

import shutil
from pathlib import Path


def clean_up_after_killed_hosts(folder: Path) -> None:
    """Delete the server homes whose Host is no longer running."""
    import psutil

    for home in folder.iterdir():
        host_pid = home.name.partition("-")[0]
        if host_pid.isdecimal() and not psutil.pid_exists(int(host_pid)):
            shutil.rmtree(home, ignore_errors=True)
