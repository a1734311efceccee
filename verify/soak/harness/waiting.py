"""A harness whose turn lasts until its folder has a file named `go`."""

from .wire import Wire


def main() -> None:
    wire = Wire()

    def respond(_: str) -> str:
        terminal = wire.start("touch begun; until [ -e go ]; do sleep 0.1; done")
        wire.ask("terminal/wait_for_exit", terminalId=terminal)
        return "Done."

    wire.serve(respond)


if __name__ == "__main__":
    main()
