"""These names have moved."""

from earpiece.reports.comparison import comparison as comparison
from earpiece.reports.comparison import read_together as read_together
from earpiece.reports.queries import CompareQuery as CompareQuery
