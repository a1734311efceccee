"""Makes the surface fit the window, by replacing its older part with a summary."""


class Compaction:
    def __init__(self, *parts: object) -> None:
        pass

    async def run_if_near_window(self, window_used: int) -> None:
        pass

    async def run(self) -> bool:
        return False
