"""These names have moved."""

from earpiece.reports.queries import StatsQuery as StatsQuery
from earpiece.reports.summary import summary as summary
