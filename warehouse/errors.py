"""What can go wrong in reading studies and in keeping results."""

from svengine.errors import DataError, SvengineError


class WarehouseError(SvengineError):
    """The warehouse is missing, damaged, too new or cannot be written, or a query is wrong."""


class SourceError(DataError):
    """A study cannot be read."""


class TransientReadError(SourceError):
    """A study cannot be read just now, for instance while another program writes it."""


class EmptyError(SourceError):
    """A study has no rows, or none that meet its `where`."""
