"""Imported once, by the process that workers are forked from."""

from importlib import import_module

from flows.processes import become_worker

become_worker()
import_module("flows.audit_flow")
