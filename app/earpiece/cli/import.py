"""`earpiece import`: another harness's samples and scores, joined to a run's requests."""

import argparse
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from earpiece.cli.support import terminal
from earpiece.cli.support.sources import add_source_arguments, open_destination
from earpiece.cli.support.terminal import counted
from earpiece.errors import UsageError
from earpiece.evaluation.gateway import json_lists
from earpiece.evaluation.harnesses import HARNESSES, find_outputs
from earpiece.evaluation.harnesses.importer import UNKNOWN_MODEL, Import, SampleSpool
from earpiece.evaluation.harnesses.matching import StoredRun
from earpiece.records import Score, encode_entry
from earpiece.reports.columns.fields import ERROR_RATES, MEASURES
from earpiece.reports.imports import BATCH_BYTES

_PLACES_SHOWN = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a file or a folder")
    parser.add_argument("--run", required=True, metavar="RUN", help="the run in the harness's URL")
    parser.add_argument("--model", help="default: the one that the output names, or the run's")
    parser.add_argument(
        "--from", dest="kind", choices=HARNESSES, help="default: told from each file's content"
    )
    add_source_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    name, model = arguments.run, arguments.model
    if not (name.strip() and (name + (model or "")).isprintable()):
        raise UsageError("--run and --model must be printable text, and --run cannot be empty.")
    destination = open_destination(arguments)
    with closing(SampleSpool(find_outputs(arguments.paths, arguments.kind))) as spool:
        if not len(spool):
            raise UsageError(" ".join(["The output holds no samples.", *spool.notes]))
        stored = StoredRun(destination.entries(name), spool.match_keys)
        found = Import(spool, stored, name, model, {*MEASURES, *ERROR_RATES})
        destination.check(_largest_row(found, name))  # so that no import is refused halfway
        try:
            destination.store(json_lists(map(encode_entry, found.new_scores()), BATCH_BYTES // 2))
        except UsageError as error:
            raise UsageError(f"{error} Run the same command again to finish the import.") from None
        _report(found, spool, stored, name)
    return 0


def _largest_row(found: Import, run: str) -> bytes:
    """A batch of one made-up row, which has every score and the longest label."""
    label, scores = found.longest_label, dict.fromkeys(found.score_names, 0.0)
    row = Score(run=run, time=0, model=label, task=label, repeat=0, scores=scores, imported="-")
    return b"[%s]" % encode_entry(row)


def _report(found: Import, spool: SampleSpool, stored: StoredRun, run: str) -> None:
    total, models = len(spool), sorted(set(found.models.values()))
    kinds = ", ".join(dict.fromkeys(file.harness.name for file in spool.files))
    new = total - found.unchanged - found.replaced
    lines = [
        f"Read {counted(total, 'sample')} from {counted(len(spool.files), 'file')} ({kinds}).",
        f"Run: {run}. Model: {', '.join(models)}.",
        f"Scores: {', '.join(sorted(found.score_names)) or 'none'}.",
        f"Stored: {new:,} new, {found.replaced:,} replaced, {found.unchanged:,} unchanged.",
        f"Joined to their requests: {found.joined:,} of {total:,}.",
    ]
    for line in lines:
        terminal.console().print(terminal.plain(line))
    for warning in (*spool.notes, *_warnings(found, total, models, stored)):
        terminal.warn(warning)


def _warnings(found: Import, total: int, models: list[str], stored: StoredRun) -> Iterator[str]:
    if None in found.models and found.models[None] == UNKNOWN_MODEL:
        yield (
            f"The output does not name its model, so it is '{UNKNOWN_MODEL}'. To name it, import "
            "into a new run with --model."
        )
    if not found.score_names:
        yield "The output holds no scores. Has the harness finished scoring it?"
    if not (unjoined := total - found.joined):
        return
    yield f"{counted(unjoined, 'sample')} could not be joined, and will count with scores alone."
    if not stored.models:
        yield (
            "The run has no requests. If the harness went through a gateway, check that --run is "
            "the name in its URL, and that --gateway or the store's flags lead to that gateway."
        )
        return
    if absent := [model for model in models if model not in stored.models]:
        yield (
            f"The run has no request for {', '.join(absent)}, only for "
            f"{', '.join(sorted(stored.models))}. --model says which one the output is from."
        )
    if found.ambiguous:
        yield (
            f"For {found.ambiguous:,} of them, several requests or samples have the same prompt "
            "and reply. A seed for each repeat tells repeats apart."
        )
    yield f"The first are at {'; '.join(found.unjoined(_PLACES_SHOWN))}."
