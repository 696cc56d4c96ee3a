"""A benchmark's verdict is worth only as much as its checks, so each is shown to fail."""

import ast
import math
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from benchmarks import coverage, hard_speech, soak
from benchmarks.peers import chart, report
from benchmarks.peers.contenders import BASELINE, EARPIECE, LITELLM, REFERENCE, ROUTER, add_baseline
from benchmarks.peers.loads import LOADS
from benchmarks.support import chat, mock
from benchmarks.support.load import Client, Reply, Result, drive, post
from benchmarks.support.meter import Meter
from benchmarks.support.targets import at_least, at_most, holds, judge, none_of
from tests.support.gateway import free_port
from tests.support.shared import ROOT


@pytest.fixture(scope="module")
def port():
    with mock.mock_upstream() as number:
        yield number


async def answer(port, body):
    client = Client(port)
    reply = await client.send(post(body))
    client.close()
    return reply


async def test_audio_that_is_dropped_cut_or_left_in_its_shape_is_a_fault(port):
    load, clip = LOADS["audio"], chat.noise(30)
    whole = await answer(port, chat.audio_body(clip))
    assert load.checker(LITELLM)(whole) is None
    assert "wrong text" in load.checker(EARPIECE)(whole)
    for body in (chat.text_body(), chat.audio_body(clip[:-4])):
        assert "wrong text" in load.checker(LITELLM)(await answer(port, body))


async def test_a_stream_with_a_hole_or_no_end_is_a_fault(port):
    fault, reply = LOADS["stream"].checker(ROUTER), await answer(port, chat.text_body(stream=True))
    assert fault(reply) is None
    assert "wrong text" in fault(Reply(200, pieces=[reply.body.replace(b"w7 ", b"")]))
    assert "not a whole" in fault(Reply(200, pieces=[reply.body.removesuffix(b"data: [DONE]\n\n")]))


async def test_failures_are_counted_and_not_timed(port):
    for target, request in [(port, post({}, "/absent")), (free_port(), post({}))]:
        result = await drive(target, request, in_flight=3, seconds=0)
        assert (result.errors.total(), result.latencies) == (3, [])


def test_percentiles_are_by_nearest_rank():
    result = Result(latencies=list(range(200, 0, -1)))
    assert [result.percentile(p) for p in (50, 99, 100)] == [100, 198, 200]


@pytest.mark.skipif(sys.platform != "linux", reason="peaks are read from /proc")
def test_the_meter_sees_a_childs_memory_after_it_was_freed():
    child = "data = b'x' * (100 << 20); del data; print(flush=True); input()"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", parent], **pipes) as process:
        process.stdout.readline()
        meter = Meter(process.pid)
        assert meter.memory_mib() < 100 < meter.peak_mib()
        meter.reset_peak()
        assert meter.peak_mib() < 100
        process.communicate(b"\n")


def turns(*cpu_ms, **faults):
    return [{"cpu_ms": value, "faults": faults} for value in cpu_ms]


@pytest.mark.parametrize(
    ("ours", "theirs", "ending", "status"),
    [
        (turns(0.1, 0.2, 9), turns(10), ("0.02", "met"), 0),
        (turns(0.5), turns(10), ("0.05", "MISSED"), 1),
        (turns(0.1, broken=1), turns(10), ("wrong replies", "MISSED"), 1),
        (turns(0.1), [{"faults": {"status 500": 4}}], ("no figure", "MISSED"), 1),
    ],
)
def test_a_targets_verdict(ours, theirs, ending, status):
    summary = report.summarise({"text": {EARPIECE: ours, LITELLM: theirs}})
    checks = list(report.checks(summary, [EARPIECE, LITELLM]))
    assert [check[2:] for check in checks if LITELLM in check.what] == [ending]
    assert [check.result for check in checks if ROUTER in check.what] == ["not run"]
    assert judge(checks) == status
    assert f"| {LITELLM} " in report.markdown(summary)
    assert "LiteLLM" in ElementTree.fromstring(chart.svg(summary)).itertext()


def test_only_the_reference_commit_is_held_against_its_targets():
    assert add_baseline(ROOT) == BASELINE
    for name, status in [(BASELINE, 0), (REFERENCE, 1)]:
        starts = {EARPIECE: [{"start_s": 1.1}], name: [{"start_s": 1}]}
        assert judge(report.checks(report.summarise({"start": starts}), starts)) == status


@pytest.mark.parametrize(
    "miss",
    [
        at_most("x", 1.001, 1),
        at_most("x", math.nan, 1),
        at_least("x", 0.999, 1),
        holds("x", False),
        none_of("x", ["a fault"]),
    ],
)
def test_one_miss_gives_status_1(miss, capsys):
    met = [at_most("a", 1, 1), at_least("b", 1, 1), holds("c", True), none_of("d", [])]
    assert judge(met) == 0
    assert judge([*met, miss]) == 1
    assert capsys.readouterr().out.count("MISSED") == 1


WITHOUT_TARGETS = ("__init__", "capture", "records")
PROGRAMS = [*sorted(ROOT.glob("benchmarks/*.py")), *ROOT.glob("benchmarks/*/__main__.py")]


@pytest.mark.parametrize(
    "path", [path for path in PROGRAMS if path.stem not in WITHOUT_TARGETS], ids=lambda p: p.stem
)
def test_a_benchmarks_exit_status_is_the_verdict_on_its_targets(path):
    *parts, last = ast.parse(path.read_text()).body
    (main,) = [part for part in parts if getattr(part, "name", "") == "main"]
    returns = [node for node in ast.walk(main) if isinstance(node, ast.Return)]
    assert ast.unparse(max(returns, key=lambda node: node.lineno)).startswith("return judge(")
    assert ast.unparse(last.body[0]).startswith("sys.exit(main(")


def test_invented_words_and_a_harmful_repair_are_misses():
    found = {
        ("calls", "plain"): {"WER %": 13},
        ("gaps", "plain"): {"inserted per 100": 9},
        ("gaps", "vad"): {"inserted per 100": 9},
        ("read speech", "plain"): {"WER %": 5.4},
        ("read speech", "flag"): {"WER %": 5.3},
    }
    assert [one.result for one in hard_speech.checks(found)] == ["met", "met", "MISSED", "MISSED"]


def test_the_soak_finds_a_lost_or_doubled_record():
    kind = soak.Kind("text", 1, {}, sent=2, answered={"a", "b"})
    a, b = ({"request_id": name, "outcome": "ok"} for name in "ab")
    assert soak.record_faults(kind, [a, b]) == []
    assert "text: answers with no record: 1" in soak.record_faults(kind, [a])
    assert "text: records doubled: 1" in soak.record_faults(kind, [a, b, b])


def test_the_soak_allows_for_warming_up_but_not_for_growth():
    assert list(soak.growth_faults({"memory": [10, 50, 100, 100, 100, 100, 101, 99]})) == []
    assert list(soak.growth_faults({"memory": list(range(100, 200))}))


@pytest.mark.parametrize(
    ("low", "high", "missed"),
    [(0.4, 0.6, []), (0.6, 0.8, ["coverage"]), (0.2, 0.8, ["width"]), (0.5, 0.5, ["zero width"])],
)
def test_an_interval_that_misses_a_target_is_named(low, high, missed):
    design, trial = coverage.Design(None), coverage.Trial(low, high, 0.2, 0.5, (0, 1))
    assert coverage.assess("One model", design, [trial])[1] == missed
    assert "range" in coverage.assess("One model", design, [trial._replace(low=-0.1)])[1]


def test_every_design_runs_and_only_few_clips_with_loops_are_exempt():
    designs = {name: one for table in coverage.TABLES.values() for name, one in table.items()}
    assert all(len(coverage.measure(design, 1)) == 2 for design in designs.values())
    assert [name for name, one in designs.items() if not one.judges_coverage] == ["50 clips, loops"]
