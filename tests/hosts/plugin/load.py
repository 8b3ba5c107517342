"""load.py LIBRARY [delete]: loads the plug-in and runs it, deleting its file first if asked."""

import _ctypes
import ctypes
import os
import sys

print("main runs", flush=True)
plugin = ctypes.CDLL(sys.argv[1])
plugin.start()
if sys.argv[2:] == ["delete"]:
    os.remove(sys.argv[1])
plugin.exercise()
# The thread that enforces timeouts still runs the library's code.
_ctypes.dlclose(plugin._handle)
with open("/proc/self/maps") as maps:
    assert os.path.realpath(sys.argv[1]) in maps.read()
print("passed")
