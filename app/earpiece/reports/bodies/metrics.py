"""These names have moved."""

from earpiece.reports.metrics import agent_metrics as agent_metrics
from earpiece.reports.metrics import tally_of as tally_of
