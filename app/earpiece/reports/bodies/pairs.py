"""These names have moved."""

from earpiece.reports.pairs import pair_up as pair_up
