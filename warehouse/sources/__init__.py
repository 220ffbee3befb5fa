"""Reading studies: from where their rows live to typed columns in memory.

A `Source` says where the rows are. `locations` finds its files, one of the `readers` gives their
rows, `query` applies `rename`, `derive` and `where`, and `studies` holds the columns in use.
"""

from warehouse.sources.account import Account
from warehouse.sources.locations.files import each_file, file_names
from warehouse.sources.opening import inspect
from warehouse.sources.source import Source, SourceKeys, Url
from warehouse.sources.studies.collapse import COUNT
from warehouse.sources.studies.fetch import load_study
from warehouse.sources.studies.shared import SharedStudy, share
from warehouse.sources.studies.study import MISSING_PART, Study, gather_levels
