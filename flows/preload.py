"""Imported once, by the process that workers are forked from."""

from flows.processes import become_worker, import_pipeline

become_worker()
import_pipeline()
