"""The gateway's CPU for transcribing a 30 s WAV, with loop flags on and off.

python -m benchmarks.flag_cost [--baseline CHECKOUT]

It exits with 1 if the flags add more than 5%.
"""

import argparse
import json
import sys
import tempfile
from collections import deque
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.support.meter import Meter
from benchmarks.support.targets import at_most, judge
from earpiece.cli.demo import RECORDING
from tests.support.audio import speechlike
from tests.support.chat import user, with_audio
from tests.support.gateway import Gateway
from tests.support.upstream import Upstream, completion

ROUNDS, REQUESTS, MOST_RATIO = 5, 300, 1.05
SAID = " ".join(RECORDING.with_suffix(".txt").read_text("utf-8").split()[:80])  # about 30 s
BODY = json.dumps({"model": "m", "messages": user(with_audio(speechlike(30)))}).encode()


def cpu_ms(gateways):
    """The gateways take turns request by request, so that other load weighs on all alike."""
    meters = {name: Meter(gateway.process.pid) for name, gateway in gateways.items()}
    before = {name: meter.cpu_seconds() for name, meter in meters.items()}
    for _ in range(REQUESTS):
        for gateway in gateways.values():
            gateway.http.post("/v1/chat/completions", content=BODY).raise_for_status()
    return {name: (meters[name].cpu_seconds() - before[name]) / REQUESTS * 1000 for name in meters}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--baseline", type=Path, help="another checkout of Earpiece, to compare")
    settings = {"flags on": {"guard": "flag"}, "flags off": {"guard": "off"}}
    if baseline := parser.parse_args().baseline:
        settings["baseline"] = {"env": {"PYTHONPATH": str(baseline.resolve() / "app")}}
    with ExitStack() as stack:
        upstream = Upstream(lambda call: completion(SAID)).start()
        upstream.calls = deque(maxlen=0)  # it would keep every body
        stack.callback(upstream.stop)
        folder, gateways = Path(stack.enter_context(tempfile.TemporaryDirectory())), {}
        for name, own in settings.items():
            gateways[name] = Gateway(folder / name, upstream=upstream.url, **own).start()
            stack.callback(gateways[name].kill)
        rounds = []
        for _ in range(1 + ROUNDS):  # the first warms up
            rounds.append(cpu_ms(gateways))
    for name in gateways:
        ratios = sorted(one["flags on"] / one[name] for one in rounds[1:])
        print(
            f"{name}: {median(one[name] for one in rounds[1:]):.2f} ms a request; flags on costs "
            f"{median(ratios):.3f} times that ({ratios[0]:.2f} to {ratios[-1]:.2f} over the rounds)"
        )
    ratio = median(one["flags on"] / one["flags off"] for one in rounds[1:])
    return judge([at_most("CPU with flags on, over flags off", ratio, MOST_RATIO)])


if __name__ == "__main__":
    sys.exit(main())
