"""Lists and runs CPython's tests one at a time, in an embedded interpreter."""

import importlib
import sys
import unittest
import warnings

from test import support
from test.support import socket_helper

sys.dont_write_bytecode = True
warnings.simplefilter("ignore")
support.verbose = 0
support.use_resources = []
# A guest starts no process. With these, most of the tests that start one skip themselves.
support.has_fork_support = False
support.has_subprocess_support = False
# Nor has it local sockets, and the check for them would fail the import of a whole module.
socket_helper._bind_nix_socket_error = OSError("not in a guest")

CASES = {}


def load(module):
    """Returns the names of a module's tests, a line each."""
    pending = [unittest.TestLoader().loadTestsFromModule(importlib.import_module(f"test.{module}"))]
    names = []
    while pending:
        item = pending.pop()
        if isinstance(item, unittest.TestSuite):
            pending.extend(item)
        else:
            names.append(item.id().removeprefix("test."))
            CASES[names[-1]] = item
    return "\n".join(sorted(set(names)))


def run(module, name):
    """Returns "passed", or in one line what happened instead."""
    if name not in CASES:
        load(module)
    result = unittest.TestResult()
    # Only a suite runs the fixtures of the class and the module.
    unittest.TestSuite([CASES.pop(name)]).run(result)
    for _, traceback in result.errors + result.failures:
        lines = traceback.splitlines()
        return next((line for line in lines[1:] if not line.startswith(" ")), lines[-1])
    for _, reason in result.skipped:
        return f"skipped: {reason!r}"
    return "passed" if result.wasSuccessful() else "passed, but was expected to fail"
