"""What a file's rows say together, where one row alone could be read in two ways."""

import re
from functools import cached_property

from earpiece.evaluation.datasets.cells import cell_text
from earpiece.evaluation.datasets.columns import ColumnRoles, RowCells
from earpiece.evaluation.datasets.layouts import DataFile
from earpiece.evaluation.datasets.source import column_name
from earpiece.tables.cells import has_decimal_comma


class Survey:
    """Each fact takes a pass over the rows, so it is found only when a row needs it."""

    def __init__(self, file: DataFile, roles: ColumnRoles) -> None:
        self._file, self._roles = file, roles

    @cached_property
    def cut_files(self) -> set[str]:
        """Those that some row gives a start for."""
        starts = self._roles.names["start"]
        rows = (row for row in self._file.rows if not row.fields.keys().isdisjoint(starts))
        cells = (RowCells(row.fields, self._roles) for row in rows)
        return {str(row.take_audio()) for row in cells if row.column("start")}

    @cached_property
    def channels_may_count_from_one(self) -> bool:
        if self._file.layout.counts_channels_from_zero or "channel" in self._roles.chosen:
            return False
        names = [name for name in self._roles.names["channel"] if name != "channel_selector"]
        values = {cell_text(row.fields.get(name)) for row in self._file.rows for name in names}
        return {re.sub(r"\D", "", value) for value in values} - {""} == {"1", "2"}

    @cached_property
    def has_decimal_commas(self) -> bool:
        """Between commas, "1,5" is as likely a list, and is left to the scorer."""
        rows = self._file.rows
        cells = (str(cell) for row in rows for cell in row.fields.values())
        return rows[0].delimiter != "," and any(map(has_decimal_comma, cells))

    @cached_property
    def header_below(self) -> str | None:
        """The place of a first row that names the audio's column, as under a title with commas."""
        for row in self._file.rows[:10]:
            names = (column_name(str(cell)) for cell in row.fields.values())
            if row.delimiter and any(name in self._roles.names["audio"] for name in names):
                return row.place
        return None

    def filled_column(self, *roles: str) -> str | None:
        return next((self._filled[role] for role in roles if role in self._filled), None)

    @cached_property
    def _filled(self) -> dict[str, str]:
        """For the audio, its start and the references, a column that some row has a value in."""
        filled: dict[str, str] = {}
        for row in self._file.rows:
            cells = RowCells(row.fields, self._roles)
            cells.take_audio()
            for role in ("start", "answer", "text", "translation"):
                cells.take(role)
            filled |= {role: name for name, role in cells.taken.items()}
        return filled
