"""Acceptance suites and benchmarks, which drive hostd from outside. See docs/verification.md."""
