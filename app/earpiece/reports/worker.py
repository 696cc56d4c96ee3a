"""The reports process's main loop. It advances one query by one piece for each message."""

import traceback
from collections.abc import Iterator

from earpiece.errors import GatewayError, Unavailable
from earpiece.processes.pipes import Failure, Parent, serve
from earpiece.reports.cache import RunCache
from earpiece.reports.service import NextPiece, Progress
from earpiece.store.database import JOURNAL_ERRORS
from earpiece.tables.rows import allow_long_cells


def main(gateway: Parent[NextPiece, Progress]) -> None:
    runs = None
    jobs: dict[int, Iterator[bytes]] = {}
    while True:
        step, body = gateway.receive()
        for job in step.finished:
            jobs.pop(job, None)
        try:
            if step.query:
                runs, step.query.body = runs or RunCache(step.settings), body
                jobs[step.job] = step.query.answer(runs)
            piece = next(jobs[step.job], None)
        except Exception as fault:
            gateway.send(Failure.of(_as_gateway_error(fault)))
        else:
            gateway.send("done" if piece is None else "more", piece or b"")
        del step, body  # a batch of scores must not stay in memory until the next message


def _as_gateway_error(fault: Exception) -> GatewayError:
    if isinstance(fault, GatewayError):
        return fault
    if isinstance(fault, JOURNAL_ERRORS):
        return Unavailable(f"The records cannot be read: {fault}")
    traceback.print_exception(fault)
    return GatewayError("The report failed. The gateway's log has the cause.")


if __name__ == "__main__":
    allow_long_cells()
    serve(main)
