"""`earpiece rescore`: scores an output folder's saved replies again, and prints the table."""

import argparse
import asyncio
from contextlib import ExitStack
from pathlib import Path

from earpiece.cli.eval import add_gateway_arguments, checked, open_gateway, positive
from earpiece.cli.support import children, terminal
from earpiece.cli.support.sources import STORE_FLAGS
from earpiece.cli.support.summary import print_table
from earpiece.errors import UsageError
from earpiece.evaluation.gateway import GatewayClient
from earpiece.evaluation.provenance import note_rescoring
from earpiece.evaluation.replies import TABLE_FILE, Saved, SavedRun, locked, write_json
from earpiece.evaluation.rescore import Rescoring
from earpiece.evaluation.resume import run_records
from earpiece.evaluation.sender import connect
from earpiece.evaluation.suite import check_language
from earpiece.results import table_from_replies
from earpiece.scoring.scorers import SCORERS
from earpiece.settings import load_settings
from earpiece.store.database import FILE_NAME
from earpiece.wire.body import Json

_FAILURES_SHOWN = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="FOLDER", help="the output folder of 'earpiece eval'")
    scorers = [name for name in SCORERS if name != "none"]
    add("--score", choices=scorers, help="default: each task's own")
    add("--judge", metavar="MODEL", help="score by this model's verdict")
    language = checked(str, check_language)
    add("--language", type=language, metavar="CODE", help="of the references, such as de")
    add("--subset", metavar="NAME", help="only this data set")
    add("--concurrency", type=positive, default=8, metavar="N", help="default: %(default)s")
    forms = ("table", "markdown", "latex", "csv", "json")
    add("--format", choices=forms, default="table", help="default: %(default)s")
    add_gateway_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    children.exit_cleanly_on_signals()
    scorer, judge = arguments.score or ("judge" if arguments.judge else None), arguments.judge
    if (scorer == "judge") != bool(judge):
        raise UsageError("--score judge and --judge MODEL go together.")
    saved = SavedRun(folder := arguments.folder.expanduser())
    with locked(folder), ExitStack() as stack:
        job = Rescoring(saved, scorer, judge, arguments.language, arguments.subset)
        gateway, recorded = None, set[str]()
        needs_judge = bool(job.unjudged())
        if needs_judge or _has_records(arguments):
            gateway = stack.enter_context(open_gateway(arguments))
            recorded = {record["request_id"] for record in run_records(saved.name, gateway)[1]}
        failures = asyncio.run(_judge(job, gateway, arguments)) if gateway and needs_judge else []
        if failures:
            terminal.warn(f"The judge failed on {terminal.counted(len(failures), 'sample')}:")
            for failure in failures[:_FAILURES_SHOWN]:
                terminal.note(f"  {failure}")
            terminal.note("The same command asks it for the verdicts that are missing.")
            return 1
        job.save()
        given = {name: getattr(arguments, name) for name in ("judge", "language", "subset")}
        note_rescoring(folder, job.scorers, {"score": scorer, **given})
        write_json(folder / TABLE_FILE, table := table_from_replies(saved))
        if gateway and recorded:
            rows = map(
                Saved.score_row, (one for one in saved.replies if one.request_id in recorded)
            )
            gateway.post_scores(saved.name, filter(None, rows))
            _check_same_lead(table, gateway.table(saved.name))
        else:
            terminal.note(f"No records of the run were found, so only {folder} has the new scores.")
    print_table(table, arguments.format)
    return 0


def _check_same_lead(own: Json, gateways: Json) -> None:
    """A gateway chooses among the error rates by the language that each request had."""
    fields = [{column["field"] for column in table["columns"]} for table in (own, gateways)]
    if missing := fields[0] - fields[1]:
        terminal.warn(
            f"The run's records lead with {', '.join(sorted(fields[1]))}, and not with "
            f"{', '.join(sorted(missing))}. For that on the page and in the gate, run "
            "'earpiece eval' with these flags and a new --run."
        )


def _has_records(arguments: argparse.Namespace) -> bool:
    """Starting a gateway where there are none would leave an empty journal."""
    if arguments.gateway:
        return True
    flags = {name: getattr(arguments, name) for name in STORE_FLAGS}
    settings = load_settings(flags.pop("config"), flags)
    return bool(settings.redis_url) or (settings.data_dir / FILE_NAME).exists()


async def _judge(
    job: Rescoring, gateway: GatewayClient, arguments: argparse.Namespace
) -> list[str]:
    async with connect(gateway) as connection:
        send = connection.sender(lambda: asyncio.sleep(0))
        return await job.ask_judge(send, arguments.concurrency)
