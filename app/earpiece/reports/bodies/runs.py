"""These names have moved."""

from earpiece.reports.queries import RecordsQuery as RecordsQuery
from earpiece.reports.queries import RunsQuery as RunsQuery
