"""The audit spec, the Prefect flow and the command line."""
