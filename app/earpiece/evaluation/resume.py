"""Checks that the saved replies, the gateway's records and the servers belong to the same run."""

from collections.abc import Mapping
from typing import NamedTuple

from earpiece.errors import UsageError
from earpiece.evaluation.gateway import GatewayClient, Refused
from earpiece.evaluation.plan import Backend, Server
from earpiece.evaluation.replies import Replies
from earpiece.evaluation.servers import describe_change
from earpiece.store.gaps.causes import REDIS_DOWN, Gap


class Made(NamedTuple):
    """What the gateway's record says of a saved reply."""

    time: float
    upstream_model: str | None


def reconcile(replies: Replies, gateway: GatewayClient) -> tuple[dict[str, Made], int]:
    """Forgets each reply whose record is gone, so that it is asked again.

    Returns the run's answered requests by their ids, and how many replies were forgotten.
    """
    run, answers = replies.plan.run, replies.answers
    gaps, answered = _answered(run, gateway)
    if answered and not replies.resumed:
        raise UsageError(
            f"The gateway already has a run called '{run}', and {replies.path.parent} does not "
            "hold its replies. Give a new --run name, or the --output folder of that run."
        )
    lost = [saved.key for saved in answers if saved.request_id not in answered]
    # Other gaps, such as records that were lost, do not close by waiting.
    if lost and any(gap.code == REDIS_DOWN.code for gap in gaps):
        raise UsageError("The gateway's Redis is down, so its records are partial. Resume later.")
    if lost and len(lost) == len(answers):
        raise UsageError(
            f"{replies.path} holds replies of the run '{run}', but the gateway has no record of "
            "them. To resume, use the same --gateway, --data-dir or --redis-url as before. "
            f"To start again, give a new --run name or delete {replies.path.parent}."
        )
    for key in lost:
        del replies.saved[key]
    return answered, len(lost)


def adopt_servers(
    replies: Replies,
    backends: Mapping[str, Backend],
    answered: Mapping[str, Made],
    *,
    have_moved: bool,
) -> None:
    """Notes each model's servers. Refuses if its saved replies come from others."""
    answers = [] if have_moved else replies.answers
    made = {saved.model: answered[saved.request_id] for saved in answers}
    judge = replies.plan.judge if any(saved.judge for saved in answers) else None
    for model, backend in backends.items():
        change = None
        if model in replies.servers and (model in made or model == judge):
            change = describe_change(replies.servers[model], backend.servers)
        else:
            if model in made:  # a migrated folder, of which only the records know anything
                change = describe_change([Server(made[model].upstream_model)], backend.servers[:1])
            replies.servers[model] = backend.servers
        if change:
            raise UsageError(
                f"{replies.path.parent} holds replies from before a change of server: {model} "
                f"{change}. For another model or checkpoint, give a new --run name (and --output "
                "folder, if you named one). If it is the same model, give --server-moved."
            )
    for model in replies.plan.models:
        replies.servers.setdefault(model, [])


def drop_abandoned_models(replies: Replies, gateway: GatewayClient) -> None:
    """A model that never replied and is no longer asked, such as a typo, leaves the run."""
    plan = replies.plan
    kept = {*plan.models, plan.judge, *(key.model for key in replies.saved)}
    for model in replies.servers.keys() - kept:
        gateway.drop_from_plan(plan.run, model)
        del replies.servers[model]


def _answered(run: str, gateway: GatewayClient) -> tuple[list[Gap], dict[str, Made]]:
    try:
        gaps, records = gateway.records(run)
        return gaps, {
            record["request_id"]: Made(record["time"], record.get("upstream_model"))
            for record in records
            if record["outcome"] == "ok"
        }
    except Refused as error:
        if error.status != 404:
            raise
    gateway.runs()  # fails if the 404 was that of some other server
    return [], {}
