"""These names have moved."""

from earpiece.reports.queries import TableQuery as TableQuery
