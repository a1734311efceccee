"""The one error that suites, tests and the benchmark share."""

from unittest import SkipTest


class NotRun(SkipTest):
    """This machine lacks something. The message says what, and how to get it.

    pytest takes it for a skip, so code that also runs outside pytest can raise it.
    """
