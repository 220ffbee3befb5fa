"""Run a command, and print its seconds, its largest process's peak bytes and its processor seconds.

For Linux, whose kernel keeps that peak, so that none is too short to be seen. This is a program of
its own, and a small one, since a process starts with the peak of the one that launched it.
"""

import ctypes
import os
import resource
import subprocess
import sys
import time
from contextlib import suppress

PR_SET_CHILD_SUBREAPER = 36

if __name__ == "__main__":
    # Only a process that is waited for is counted, so those that outlive the command are adopted.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    start = time.perf_counter()
    code = subprocess.call(sys.argv[1:], stdout=sys.stderr)
    seconds = time.perf_counter() - start
    with suppress(ChildProcessError):
        while True:
            os.wait()
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(seconds, 1024 * used.ru_maxrss, used.ru_utime + used.ru_stime)
    sys.exit(code)
