"""Users' tables in and out: the one reader that every command and upload shares, and exports.

Nothing here imports Django. docs/files.md lists what is accepted.
"""

from experiments.files.columns import ROW, Column, FileError, Kind
from experiments.files.export import MEDIA_TYPES, ExportFormat, export
from experiments.files.table import Table

__all__ = ["MEDIA_TYPES", "ROW", "Column", "ExportFormat", "FileError", "Kind", "Table", "export"]
