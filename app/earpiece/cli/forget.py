"""`earpiece forget`: ends the warnings about one replica that is gone for good."""

import argparse
from contextlib import closing
from pathlib import Path

from earpiece.cli.support.terminal import visible
from earpiece.errors import Unavailable, UsageError
from earpiece.settings import load_settings
from earpiece.store.gaps.heartbeats import Heartbeat, is_serving
from earpiece.store.gaps.losses import REPLICA_GONE
from earpiece.store.journal import Loss
from earpiece.store.redis_store import RedisStore
from earpiece.store.store import open_redis


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("replica", nargs="?", metavar="REPLICA", help="its id or its host (default: list them)")
    add("--config", type=Path, metavar="FILE", help="the YAML settings")
    add("--redis-url", metavar="URL", help="the Redis that the replicas share")


def run(arguments: argparse.Namespace) -> int:
    redis = open_redis(load_settings(arguments.config, {"redis_url": arguments.redis_url}))
    if not redis:
        raise UsageError("Replicas are known only to Redis. Give --redis-url, or --config.")
    try:
        with closing(redis):
            beats = redis.heartbeats()
            if arguments.replica:
                _forget(redis, _chosen(arguments.replica, beats), beats)
            else:
                print(_listed(beats))
    except Unavailable as error:
        raise UsageError(error.message) from None
    return 0


def _chosen(wanted: str, beats: dict[str, Heartbeat]) -> str:
    named = [name for name, beat in beats.items() if wanted in (name, beat.host)]
    gone = [n for n in named if beats[n].is_silent and not is_serving(beats[n], beats.values())]
    if len(gone) == 1:
        return gone[0]
    if gone:
        fault = f"Several replicas on {wanted} are gone. Name one by its id."
    elif named:
        fault = f"The replica {wanted} is running, or was a moment ago. Stop it first."
    else:
        fault = f"No replica has the id or host {wanted}."
    raise UsageError(f"{fault}\n{_listed(beats)}")


def _forget(redis: RedisStore, name: str, beats: dict[str, Heartbeat]) -> None:
    """The records that it is known to have held are noted as lost, so their runs stay partial."""
    beat = beats[name]
    counts = dict.fromkeys(beat.recent, 0) | beat.held if beat.other_runs else beat.held
    for run, state in redis.states(list(counts)).items():
        if beat.sent > state.stamp / 1e6:
            redis.add_loss(Loss(name, run, beat.sent, counts[run], REPLICA_GONE), state.stamp)
            print(visible(f"The run {run} stays partial: the replica held records of it."))
    redis.forget_heartbeat(name)
    print(visible(f"Forgot the replica {name} on {beat.host}."))


def _listed(beats: dict[str, Heartbeat]) -> str:
    lines = [
        f"{name}  {beat.host}  {f'silent for {beat.age:,.0f} s' if beat.is_silent else 'running'}"
        f"  {sum(beat.held.values()):,} records not shipped"
        for name, beat in sorted(beats.items())
    ]
    return "\n".join(map(visible, lines)) or "Redis knows of no replica."
