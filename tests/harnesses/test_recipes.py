"""Each recipe of docs/clients.md, run by the real harness: /stats then has its own figures."""

import base64
import io
import itertools
import json
import textwrap
import uuid
import wave
from collections import Counter

import pytest
import yaml

from tests.harnesses.conftest import install
from tests.harnesses.namespace import isolated
from tests.support.audio import speechlike
from tests.support.gateway import wait_for
from tests.support.harness_output import write_lines
from tests.support.upstream import completion

pytestmark = pytest.mark.timeout(3600)  # the first run installs the harness

# By each clip's length in seconds, what is said in it.
CLIPS = {
    2: "the kettle is on",
    3: "a red boat left the harbor before dawn",
    4: "please bring two chairs and the small table out to the garden",
    5: "rain fell all night and by morning the river had covered the lower road near the mill",
}


def write_clips(folder):
    """Returns each clip's name, path, length and words."""
    clips = [(f"clip-{n}", folder / f"clip-{n}.wav", n, words) for n, words in CLIPS.items()]
    for _, path, seconds, _ in clips:
        path.write_bytes(speechlike(seconds))
    return clips


def transcriber():
    """Hears each clip right twice, in the same words, and once loses all but its first three."""
    heard = Counter()

    def answer(call):
        parts = call.json["messages"][-1]["content"]
        part = next(part for part in parts if part["type"] != "text")
        data = part["input_audio"]["data"] if "input_audio" in part else part["audio_url"]["url"]
        with wave.open(io.BytesIO(base64.b64decode(data.rpartition(",")[2]))) as clip:
            seconds = round(clip.getnframes() / clip.getframerate())
        heard[seconds] += 1
        words = CLIPS[seconds].split()
        return completion(" ".join(words[: 3 if heard[seconds] == 2 else None]), id=new_id())

    return answer


def new_id():
    return f"id-{uuid.uuid4().hex}"


def summary(gateway, run, *, requests=12, joined=12):
    """The run's one model, once it is known to have four tasks and three repeats."""
    stats = gateway.stats(run, tasks=True)
    (model,) = stats["agent_metrics"]
    assert model["agent_ref"]["name"] == "qwen"
    assert (model["task_count"], model["repeat_count"], model["sample_count"]) == (4, 3, 12)
    assert (stats["requests"]["ok"], model["count/latency_s"]) == (requests, joined)
    return model, {entry["task"]: entry for entry in stats["group_level_metrics"]}


def assert_each_task_has_its_own_clip(tasks):
    lengths = {name: (t["min/audio_seconds"], t["max/audio_seconds"]) for name, t in tasks.items()}
    assert lengths == {f"clip-{seconds}": (seconds, seconds) for seconds in CLIPS}


def test_nemo_skills(recipe, upstream):
    steps, gateway = recipe("NeMo-Skills", "nemo-skills")
    upstream.answer = transcriber()
    rows = [
        {
            "id": name,
            "task_type": "ASR",
            "expected_answer": words,
            "subset_for_metrics": "short" if seconds < 4 else "long",
            "messages": [
                {
                    "role": "user",
                    "content": "Transcribe the following audio.",
                    "audio": {"path": str(path), "duration": seconds},
                }
            ],
        }
        for name, path, seconds, words in write_clips(steps.folder)
    ]
    write_lines(steps.folder / "data/asr-leaderboard/test.jsonl", rows)
    steps.run(steps.blocks[0])

    own = json.loads(next(steps.folder.glob("results/eval-results/*/metrics.json")).read_text())
    whole = own["asr-leaderboard"]["pass@1[avg-of-3]"]
    model, tasks = summary(gateway, "asr")
    by_subset = gateway.stats("asr", by="subset")
    subsets, (average,) = by_subset["subset_level_metrics"], by_subset["subset_averages"]
    rates = {entry["subset"]: 100 * entry["corpus_harness_wer"] for entry in subsets}
    print("NeMo-Skills:", whole["wer"], "/stats:", average["corpus_harness_wer"], rates)
    for name in ("short", "long"):
        subset = own[f"asr-leaderboard-{name}"]["pass@1[avg-of-3]"]
        assert rates[name] == pytest.approx(subset["wer"], abs=0.005)
    # For this benchmark, NeMo-Skills' headline is the mean of its subsets' rounded rates.
    assert 100 * average["corpus_harness_wer"] == pytest.approx(whole["wer"], abs=0.01)
    assert whole["num_entries"] == 4
    assert whole["deletions"] > 0
    assert model["corpus_harness_wer"] == pytest.approx(whole["deletions"] / whole["ref_words"])
    assert 100 * model["mean/harness_wer"] == pytest.approx(whole["wer_macro"], abs=0.005)
    assert 100 * model["mean/is_correct"] == pytest.approx(whole["success_rate"])
    assert_each_task_has_its_own_clip(tasks)


def run_gym(steps, *servers):
    """Runs both blocks, and returns Gym's own summary. Its servers share one environment here."""
    for server in (
        "responses_api_agents/simple_agent",
        "environment_servers/legacy_agent",
        *servers,
    ):
        (steps.folder / "venvs" / server).mkdir(parents=True)
        (steps.folder / "venvs" / server / ".venv").symlink_to(steps.environment)
    settings = {"uv_venv_dir": str(steps.folder / "venvs"), "skip_venv_if_present": True}
    (steps.folder / "env.yaml").write_text(yaml.safe_dump(settings))
    process, log = steps.start(steps.blocks[0])

    def ready():
        assert process.poll() is None, log.read_text()[-6000:]
        return "servers ready!" in log.read_text()

    wait_for(ready, 900, "Gym's servers")
    steps.run(steps.blocks[1])
    (own,) = json.loads((steps.folder / "results/rollouts_aggregate_metrics.json").read_text())
    return own


@isolated(lambda: install("nemo-gym"))
def test_nemo_gym(recipe, upstream):
    steps, gateway = recipe("NeMo Gym", "nemo-gym")
    upstream.answer = transcriber()
    rows = [
        {
            "responses_create_params": {
                "input": [{"role": "user", "content": "Transcribe the audio."}],
                "metadata": {"audio_path": str(path)},
            },
            "expected_answer": words,
            "sample_id": name,
            "task_type": "ASR",
        }
        for name, path, _, words in write_clips(steps.folder)
    ]
    write_lines(steps.folder / "clips.jsonl", rows)
    own = run_gym(steps, "resources_servers/asr_with_pc", "responses_api_models/vllm_model")

    model, tasks = summary(gateway, "gym")
    print("Gym:", own["key_metrics"], "/stats:", model["corpus_harness_wer"], model["mean/reward"])
    assert own["key_metrics"]["wer"] > 0
    assert 100 * model["corpus_harness_wer"] == pytest.approx(own["key_metrics"]["wer"])
    assert model["mean/reward"] == pytest.approx(own["agent_metrics"]["mean/reward"])
    assert_each_task_has_its_own_clip(tasks)


def weather_agent(call):
    """Answers a Responses request with a tool call, and the tool's result with a sentence."""
    if call.json["input"][-1].get("type") == "function_call_output":
        text = {"type": "output_text", "text": "It is cold.", "annotations": []}
        item = {"type": "message", "role": "assistant", "content": [text]}
    else:
        item = {"type": "function_call", "name": "get_weather", "call_id": new_id()}
        item["arguments"] = '{"city": "Oslo"}'
    usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    usage["input_tokens_details"] = {"cached_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    head = {"id": new_id(), "object": "response", "created_at": 1, "model": "qwen"}
    tools = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    output = [{"id": new_id(), "status": "completed", **item}]
    return {**head, **tools, "status": "completed", "output": output, "usage": usage}


@isolated(lambda: install("nemo-gym"))
def test_nemo_gym_with_tools(recipe, upstream):
    steps, gateway = recipe("NeMo Gym with tools", "nemo-gym")
    upstream.answer = weather_agent
    city = {"type": "object", "properties": {"city": {"type": "string"}}}
    tools = [{"type": "function", "name": "get_weather", "parameters": city, "strict": False}]
    questions = [[{"role": "user", "content": f"Is it cold on day {n}?"}] for n in range(4)]
    rows = [{"responses_create_params": {"input": asked, "tools": tools}} for asked in questions]
    write_lines(steps.folder / "questions.jsonl", rows)
    servers = "resources_servers/example_single_tool_call", "responses_api_models/openai_model"
    own = run_gym(steps, *servers)["agent_metrics"]

    model, _ = summary(gateway, "tools", requests=24)
    print("Gym:", own["mean/total_tokens"], "/stats:", model["mean/total_tokens"])
    assert model["mean/reward"] == own["mean/reward"]
    assert model["mean/total_tokens"] == own["mean/total_tokens"] == 30


INSPECT_TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageUser, ContentAudio, ContentText
from inspect_ai.scorer import includes

def sample(name, path, words):
    content = [ContentAudio(audio=path, format="wav"), ContentText(text="Transcribe.")]
    return Sample(id=name, input=[ChatMessageUser(content=content)], target=words)

@task
def asr():
    return Task(dataset=[sample(*clip) for clip in CLIPS], scorer=includes())
"""


@pytest.mark.parametrize("log_format", ["eval", "json"])
def test_inspect(recipe, upstream, log_format):
    steps, gateway = recipe("Inspect", "inspect")
    upstream.answer = transcriber()
    clips = [(name, str(path), words) for name, path, _, words in write_clips(steps.folder)]
    (steps.folder / "asr.py").write_text(f"CLIPS = {clips!r}\n{INSPECT_TASK}")
    steps.variables["INSPECT_LOG_FORMAT"] = log_format
    steps.run(steps.blocks[0])

    own = json.loads(steps.run(f"inspect log dump --header-only logs/*.{log_format}"))["results"]
    accuracy = own["scores"][0]["metrics"]["accuracy"]["value"]
    model, tasks = summary(gateway, "inspect")
    print("Inspect:", accuracy, "/stats:", model["mean/includes"])
    assert own["total_samples"] == 12
    assert 0 < accuracy < 1
    assert model["mean/includes"] == pytest.approx(accuracy)
    assert_each_task_has_its_own_clip(tasks)


def test_lm_eval(recipe, upstream):
    steps, gateway = recipe("lm-eval", "lm-eval")
    tries = itertools.count()
    upstream.answer = lambda call: completion(f"Try {next(tries)}. It is 4", id=new_id())
    rows = [
        {"q": f"What is {n} + {m}?", "a": str(n + m)} for n, m in [(1, 3), (2, 2), (0, 4), (2, 3)]
    ]
    write_lines(steps.folder / "quiz.jsonl", rows)

    def pattern(name, regex):
        steps = [{"function": "regex", "regex_pattern": regex}, {"function": "take_first"}]
        return {"name": name, "filter": steps}

    task = {
        "task": "quiz",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "quiz.jsonl"}},
        "test_split": "test",
        "doc_to_text": "{{q}}",
        "doc_to_target": "{{a}}",
        "generation_kwargs": {"until": ["Q:"], "do_sample": True, "temperature": 0.7},
        "repeats": 3,
        "filter_list": [pattern("last", r"is (\d+)"), pattern("strict", r"#### (\d+)")],
        "metric_list": [{"metric": "exact_match"}],
    }
    (steps.folder / "quiz.yaml").write_text(yaml.safe_dump(task))
    steps.run(steps.blocks[0])

    own = json.loads(next(steps.folder.glob("results/*/results_*.json")).read_text())
    model, tasks = summary(gateway, "quiz")
    print("lm-eval:", own["results"]["quiz"], "/stats:", model["mean/exact_match,last"])
    assert list(tasks) == ["0", "1", "2", "3"]
    assert model["count/exact_match,last"] == own["n-samples"]["quiz"]["effective"]
    assert model["mean/exact_match,last"] == own["results"]["quiz"]["exact_match,last"] == 0.75
    assert model["mean/exact_match,strict"] == own["results"]["quiz"]["exact_match,strict"] == 0


TRINITY_WORKFLOW = """
import asyncio, json, sys, unittest.mock

# Trinity imports vLLM for its own engines. The wrapper of an external model never calls it.
for name in ("vllm", "vllm.config", "vllm.entrypoints.chat_utils", "vllm.inputs"):
    sys.modules[name] = unittest.mock.NonCallableMock()

from trinity.common.config import InferenceModelConfig, load_config
from trinity.common.models.allocator import get_external_model_wrapper

async def main():
    model = load_config("trinity.yaml").model
    wrapper = await get_external_model_wrapper(InferenceModelConfig(
        engine_type="external",
        model_path=model.model_path,
        max_model_len=model.max_model_len,
        external_model_config=model.external_model,
    ))
    await wrapper.prepare()
    client, rows = wrapper.get_openai_async_client(), []
    for task in range(4):
        messages = [{"role": "user", "content": f"What is {task} + 2?"}]
        reply = await client.chat.completions.create(
            model=client.model_path, messages=messages, n=3
        )
        reward = lambda text: int(text == str(task + 2))
ROWS
    json.dump(rows, open("rewards.json", "w"))

asyncio.run(main())
"""


@isolated(lambda: install("trinity"))
def test_trinitys_model_wrapper(recipe, upstream):
    steps, gateway = recipe("Trinity-RFT", "trinity")
    choices = [completion(text)["choices"][0] | {"index": n} for n, text in enumerate("344")]
    upstream.answer = lambda call: completion(id=new_id(), choices=choices)
    (steps.folder / "trinity.yaml").write_text(steps.blocks[1])
    (steps.folder / "workflow.py").write_text(
        TRINITY_WORKFLOW.replace("ROWS", textwrap.indent(steps.blocks[2], 8 * " "))
    )
    steps.run(steps.blocks[0] + "python workflow.py")

    rewards = (steps.folder / "rewards.json").read_bytes()
    assert gateway.http.post("/scores?run=bench", content=rewards).json()["stored"] == 12
    (model,) = gateway.stats("bench")["agent_metrics"]
    assert (model["task_count"], model["sample_count"]) == (4, 12)
    assert model["mean/reward"] == 0.25
