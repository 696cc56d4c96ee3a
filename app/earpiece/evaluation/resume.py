"""Checks that the saved replies and the gateway's records belong to the same run."""

from earpiece.errors import UsageError
from earpiece.evaluation.gateway import GatewayClient, Refused
from earpiece.evaluation.replies import Replies


def reconcile(run: str, replies: Replies, gateway: GatewayClient) -> int:
    """Forgets each reply whose record is gone, so that it is asked again. Returns how many."""
    gaps, answered = _answered(run, gateway)
    if answered and not replies.resumed:
        raise UsageError(
            f"The gateway already has a run called '{run}', and {replies.path.parent} does not "
            "hold its replies. Give a new --run name, or the --output folder of that run."
        )
    lost = [key for key, saved in replies.saved.items() if saved.request_id not in answered]
    # Other gaps, such as records that were lost, do not close by waiting.
    if lost and any(gap.startswith(("Redis is down", "Redis cannot be read")) for gap in gaps):
        raise UsageError("The gateway's Redis is down, so its records are partial. Resume later.")
    if lost and len(lost) == len(replies.saved):
        raise UsageError(
            f"{replies.path} holds replies of the run '{run}', but the gateway has no record of "
            "them. To resume, use the same --gateway, --data-dir or --redis-url as before. "
            f"To start again, give a new --run name or delete {replies.path.parent}."
        )
    for key in lost:
        del replies.saved[key]
    replies.begin()
    return len(lost)


def _answered(run: str, gateway: GatewayClient) -> tuple[list[str], set[str]]:
    try:
        gaps, records = gateway.records(run)
        return gaps, {record["request_id"] for record in records if record["outcome"] == "ok"}
    except Refused as error:
        if error.status != 404:
            raise
    gateway.runs()  # fails if the 404 was that of some other server
    return [], set()
