"""Prefect's command line, in a process that ends when its standard input closes."""

import gc
import importlib
import os
import runpy

from flows.stopping import exit_after

if __name__ == "__main__":
    exit_after(lambda: os.read(0, 1))
    # Its start builds many lasting objects, and looking among them for garbage takes a sixth of it.
    gc.disable()
    importlib.import_module("prefect.server.api.server")
    gc.freeze()
    gc.set_threshold(100_000)
    gc.enable()
    runpy.run_module("prefect", run_name="__main__")
