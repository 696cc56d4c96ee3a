"""Runs Earpiece, LiteLLM and vllm-router in turns against one mock upstream.

It needs Linux, and exits with 1 if a target is missed.
"""

import argparse
import os
import platform
import sys
from pathlib import Path

import uvloop

from benchmarks.peers import chart, report
from benchmarks.peers.clips import CLIP_LOADS
from benchmarks.peers.contenders import (
    DIRECT,
    EARPIECE,
    FLOOR,
    LITELLM,
    LOW_FLOOR,
    PACKAGES,
    REFERENCE,
    ROUTER,
    add_baseline,
    install,
)
from benchmarks.peers.loads import LOADS, START
from benchmarks.peers.measure import turn
from benchmarks.support.load import allow_many_files
from benchmarks.support.mock import mock_upstream
from benchmarks.support.targets import judge

GATEWAYS = [EARPIECE, ROUTER, LITELLM]
ALL_LOADS = [*LOADS, START]
CHART = Path(__file__).resolve().parents[2] / "docs" / "images" / "peers.svg"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("--load", nargs="+", choices=ALL_LOADS, default=ALL_LOADS)
    parser.add_argument("--only", nargs="+", choices=GATEWAYS, default=GATEWAYS)
    parser.add_argument("--rounds", type=int, choices=range(1, 10), default=3, metavar="1..9")
    parser.add_argument("--chart", type=Path, help="a full run's default: docs/images/peers.svg")
    parser.add_argument(
        "--baseline",
        type=Path,
        help=f"another checkout of Earpiece, to compare; only one of {REFERENCE} has targets",
    )
    options = parser.parse_args()
    gateways = [name for name in GATEWAYS if name in options.only]
    peers = [name for name in gateways if name in PACKAGES]
    for name in peers:
        install(name)
    if options.baseline:
        gateways.insert(0, add_baseline(options.baseline))
    allow_many_files()
    with mock_upstream() as port:
        rounds = uvloop.run(_run([DIRECT, *gateways], options.load, options.rounds, port))
    summary = report.summarise(rounds)
    machine = f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}"
    print(
        ", ".join([f"Medians of {options.rounds} rounds on {machine}", *map(PACKAGES.get, peers)])
    )
    print(f"\n{report.markdown(summary)}")
    full = set(options.only) == set(GATEWAYS) and set(options.load) == set(ALL_LOADS)
    if path := options.chart or (full and CHART):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(chart.svg(summary))
    if REFERENCE not in gateways:
        print(f"\nThe targets over {REFERENCE} need --baseline with a checkout of that commit.")
    return judge(report.checks(summary, [DIRECT, *gateways]))


async def _run(contenders, loads, count, upstream_port):
    rounds = {load: {} for load in loads}
    if START in loads:  # a first start compiles modules and fills the disk cache
        for contender in contenders:
            await turn(contender, [START], upstream_port)
    for number in range(count):
        for contender in contenders:
            print(f"Round {number + 1} of {count}: {contender}", file=sys.stderr)
            for load, figures in (await turn(contender, loads, upstream_port)).items():
                rounds[load].setdefault(contender, []).append(figures)
                if contender == ROUTER and load in CLIP_LOADS and "cpu_ms" in figures:
                    for name in (FLOOR, LOW_FLOOR):
                        decoding = CLIP_LOADS[load].decoding_ms(resample=name == FLOOR)
                        floor = {"cpu_ms": figures["cpu_ms"] + decoding}
                        rounds[load].setdefault(name, []).append(floor)
    return rounds


if __name__ == "__main__":
    sys.exit(main())
