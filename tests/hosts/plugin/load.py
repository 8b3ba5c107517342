"""load.py LIBRARY [delete | descriptor]: runs the plug-in, with its file deleted or named by a descriptor."""

import _ctypes
import ctypes
import os
import sys

print("main runs", flush=True)
name = sys.argv[1]
if sys.argv[2:] == ["descriptor"]:
    name = f"/dev/fd/{os.dup2(os.open(name, os.O_RDONLY), 20, inheritable=False)}"
plugin = ctypes.CDLL(name)
plugin.start()
if sys.argv[2:] == ["delete"]:
    os.remove(sys.argv[1])
plugin.exercise()
# The thread that enforces timeouts still runs the library's code.
_ctypes.dlclose(plugin._handle)
with open("/proc/self/maps") as maps:
    assert os.path.realpath(sys.argv[1]) in maps.read()
print("passed")
