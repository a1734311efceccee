"""Run with `make verify-mcp`. The npm packages need Node, and the conformance suite Node 22."""

import sys

from ..kit import Report
from . import closing, conformance, real_servers


def main() -> int:
    with Report("mcp", "scripted model") as report:
        real_servers.run(report)
        closing.run(report)
        conformance.run(report)
    return report.exit_code


if __name__ == "__main__":
    sys.exit(main())
