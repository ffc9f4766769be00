"""`python snapshot.py LIBRARY FUNCTION VERSION STATE_FOLDER POSITION TARGET` writes a snapshot.

The version's own library loads its last snapshot and applies the log, in this process, so the
server never waits for it.
"""

import ctypes
import os
import sys

_LOWEST_PRIORITY = 19

if __name__ == "__main__":
    library, function, version, folder, position, target = map(os.fsencode, sys.argv[1:])
    os.nice(_LOWEST_PRIORITY)
    write = ctypes.CDLL(os.fsdecode(library))[function.decode()]
    write.restype = ctypes.c_char_p
    problem = write(version, folder, ctypes.c_int64(int(position)), target)
    sys.exit(problem and problem.decode())
