"""`earpiece import`, beside requests that went through a real gateway."""

import itertools
import json

import pytest
from aiohttp import web

from tests.support.harness_output import (
    gym_row,
    inspect_sample,
    lm_eval_row,
    lmms_eval_row,
    output_text,
    skills_row,
    user,
    write_inspect_log,
    write_lines,
)
from tests.support.upstream import chunk, completion, event, stream


@pytest.fixture
def ask(gateway, backend):
    """Sends a prompt that gets `reply`. Request N has N completion tokens, and the id `id-N`."""
    numbers = itertools.count(1)

    def send(prompt, reply, prompt_tokens=7, **fields):
        number = next(numbers)
        usage = {"prompt_tokens": prompt_tokens, "completion_tokens": number}
        backend.answer = lambda call: completion(reply, id=f"id-{number}", usage=usage)
        gateway.chat(prompt, **fields).raise_for_status()

    return send


@pytest.fixture
def bring(earpiece, gateway):
    """Imports into the test's run, and returns all that the command printed."""

    def run(*words, status=0):
        result = earpiece("import", *words, "--run", gateway.run, "--gateway", gateway.url)
        assert result[0] == status, result
        return result[1] + result[2]

    return run


def model_of(gateway):
    (model,) = gateway.stats()["agent_metrics"]
    return model


def joins(gateway):
    """For each task, the numbers of its first and last requests."""
    tasks = gateway.stats(tasks=True)["group_level_metrics"]
    return {
        t["task"]: (t.get("min/completion_tokens"), t.get("max/completion_tokens")) for t in tasks
    }


def stored_lines(gateway):
    return gateway.http.get("/records", params={"run": gateway.run, "scores": True}).text


def test_nemo_skills_gets_its_names_repeats_subsets_and_corpus_wer(gateway, ask, bring, home):
    for seed in (0, 1):
        ask("Transcribe.", "short one", seed=seed)
        ask("Transcribe it.", "long one", seed=seed)
        short = {"id": "s", "subset_for_metrics": "a", "wer_errors": seed, "wer_ref_words": 2}
        long = {"id": "l", "subset_for_metrics": "b", "wer_errors": 1, "wer_ref_words": 18}
        rows = [skills_row("Transcribe.", "short one", **short)]
        rows.append(skills_row("Transcribe it.", "long one", **long))
        write_lines(home / f"results/eval-results/asr/output-rs{seed}.jsonl", rows)
    printed = bring("results")
    assert "Read 4 samples from 2 files (nemo-skills)" in printed
    assert "4 of 4" in printed
    assert "Warning" not in printed

    stats = gateway.stats(by="subset")
    (model,) = stats["agent_metrics"]
    assert (model["sample_count"], model["task_count"], model["repeat_count"]) == (4, 2, 2)
    assert model["corpus_harness_wer"] == pytest.approx(3 / 40)
    by_subset = {s["subset"]: s["corpus_harness_wer"] for s in stats["subset_level_metrics"]}
    assert by_subset == pytest.approx({"a": 1 / 4, "b": 2 / 36})
    assert [r["mean/completion_tokens"] for r in stats["repeat_level_metrics"]] == [1.5, 3.5]
    assert joins(gateway) == {"s": (1, 3), "l": (2, 4)}
    assert stats["warnings"] == []


def test_translations_get_sacrebleus_corpus_score(gateway, bring, home):
    from sacrebleu import corpus_bleu

    pairs = [("我们今天去公园看花", "我们今天去公园看鸟"), ("红色的狐狸跑了", "红色的狐狸")]
    rows = [lmms_eval_row(n, bleu={"gt": gt, "pred": pred}) for n, (gt, pred) in enumerate(pairs)]
    write_lines(home / "samples_covost.jsonl", rows)
    rows = [skills_row(bleu=0.5, text=gt, pred_text=pred, bleu_tokenize="zh") for gt, pred in pairs]
    write_lines(home / "eval-results/ast/output.jsonl", rows)
    bring(home, "--model", "m")
    references, said = zip(*pairs, strict=True)
    right = corpus_bleu(said, [references], tokenize="zh").score
    found = [s["corpus_recounted_bleu"] for s in gateway.stats(by="subset")["subset_level_metrics"]]
    assert found == pytest.approx([right, right])


def test_subsets_may_number_their_tasks_alike(gateway, bring, home):
    rows = [skills_row(id=0, subset_for_metrics=name) for name in ("clean", "other")]
    write_lines(home / "output.jsonl", rows)
    assert "2 new" in bring(home)
    assert "2 unchanged" in bring(home)
    stored = map(json.loads, stored_lines(gateway).splitlines())
    assert sorted((row["subset"], row["task"]) for row in stored) == [
        ("clean", "0"),
        ("other", "0"),
    ]


def test_stored_tasks_that_were_numbered_across_subsets_are_not_imported_twice(
    gateway, bring, home
):
    rows = [skills_row(id=f"0#{n}", subset_for_metrics=name) for n, name in enumerate("ab")]
    bring(write_lines(home / "output.jsonl", rows))
    assert "2 unchanged" in bring(write_lines(home / "output.jsonl", [r | {"id": 0} for r in rows]))


def test_each_choice_of_a_reply_is_joined_to_its_own_sample(gateway, backend, bring, home):
    choices = [
        {"index": n, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        for n, text in enumerate(("4", "5"))
    ]
    backend.answer = lambda call: completion("4", choices=choices)
    gateway.chat("Why?", n=2).raise_for_status()
    write_lines(home / "r.jsonl", [gym_row(0, 0, "Why?", "5"), gym_row(0, 1, "Why?", "4")])
    assert "2 of 2" in bring(home)
    assert "2 unchanged" in bring(home)
    stored = [row for row in map(json.loads, stored_lines(gateway).splitlines()) if "scores" in row]
    assert sorted((row["repeat"], row["choice"]) for row in stored) == [(0, 1), (1, 0)]


def test_inspect_is_joined_by_reply_ids_even_where_all_text_is_alike(gateway, ask, bring, home):
    for _ in range(3):
        ask("Hello", "Hi")
    samples = [inspect_sample("a", 1, "C", id="id-3"), inspect_sample("b", 1, "I", id="id-1")]
    samples.append(inspect_sample("c", 1, "I", id="from-another-server"))
    assert "2 of 3" in bring(write_inspect_log(home / "a.eval", samples))
    assert joins(gateway) == {"a": (3, 3), "b": (1, 1), "c": (None, None)}


def test_lm_eval_and_lmms_eval_are_joined_by_text(gateway, ask, bring, home):
    for prompt, reply in [("Why?", "4"), ("Why?", "5"), ("How?", "4"), ("<audio> Say.", "Words")]:
        ask(prompt, reply)
    rows = [lm_eval_row(0, "Why?", ["5", "4"], acc=0), lm_eval_row(1, "How?", ["4"], acc=1)]
    write_lines(home / "samples_quiz.jsonl", rows)
    write_lines(home / "samples_asr.jsonl", [lmms_eval_row(0, "Say.", "Words", acc=1)])
    bring(home)
    assert joins(gateway) == {"quiz/0": (1, 2), "quiz/1": (3, 3), "asr/0": (4, 4)}
    assert model_of(gateway)["count/acc"] == 3


def test_a_rollout_with_a_tool_call_is_one_sample(gateway, backend, bring, home):
    call = {"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    calling = completion(None, "tool_calls")
    calling["choices"][0]["message"]["tool_calls"] = [call]
    backend.answer = lambda _: calling
    said = gateway.chat("Cold?").json()["choices"][0]["message"]
    backend.answer = lambda _: completion("Yes.")
    result = {"role": "tool", "tool_call_id": "c1", "content": "-5"}
    gateway.chat(messages=[user("Cold?"), said, result]).raise_for_status()
    output = [{"type": "function_call", "call_id": "c1"}, {"type": "function_call_output"}]
    row = gym_row(7, 0, "Cold?", [*output, output_text("Yes.")])
    bring(write_lines(home / "r.jsonl", [row]))
    assert joins(gateway) == {"7": (6, 6)}
    assert model_of(gateway)["sample_count"] == 1
    assert gateway.stats()["warnings"] == []


def test_it_never_guesses_between_two_requests(gateway, ask, bring, home):
    for prompt in ("Twice", "Twice", "Once", "Shared", "Other"):
        ask(prompt, "Hi")
    prompts = ["Twice", "Twice", "Once", "Shared", "Shared", "Never sent"]
    rows = [gym_row(task, 0, prompt) for task, prompt in enumerate(prompts)]
    printed = bring(write_lines(home / "r.jsonl", rows))
    assert "1 of 6" in printed
    assert "For 4 of them, several" in printed
    assert "line 1;" in printed
    assert {task: n for task, (n, _) in joins(gateway).items() if n} == {"2": 3}
    assert model_of(gateway)["sample_count"] == model_of(gateway)["count/reward"] == 6
    assert any("5 samples" in warning for warning in gateway.stats()["warnings"])


def test_token_counts_tell_apart_clips_that_got_the_same_answer(gateway, ask, bring, home):
    ask("Which mood?", "sad", prompt_tokens=90)
    ask("Which mood?", "sad", prompt_tokens=50)
    rows = [skills_row("Which mood?", "sad", num_input_tokens=n) for n in (50, 90)]
    bring(write_lines(home / "output.jsonl", rows))
    assert joins(gateway) == {"0": (2, 2), "1": (1, 1)}


def test_a_request_with_another_seed_is_not_taken(gateway, ask, bring, home):
    ask("Hello", "Hi", seed=0)
    assert "0 of 1" in bring(write_lines(home / "output-rs1.jsonl", [skills_row()]))


def test_importing_again_changes_nothing_and_a_new_score_replaces(gateway, ask, bring, home):
    ask("Hello", "Hi")
    path = write_lines(home / "r.jsonl", [gym_row(0, 0, wer=0.5, text="a b", pred_text="a")])
    bring(path)
    ask("Hello", "Hi")  # a later request does not undo the join
    before = stored_lines(gateway)
    assert "0 new, 0 replaced, 1 unchanged" in bring(path, path)
    assert stored_lines(gateway) == before
    assert joins(gateway) == {"0": (1, 1)}

    assert "1 replaced" in bring(write_lines(path, [gym_row(0, 0, id="id-1", reward=0.25)]))
    assert (model_of(gateway)["sample_count"], model_of(gateway)["mean/reward"]) == (1, 0.25)


def test_requests_that_come_later_are_joined_by_importing_again(gateway, ask, bring, home):
    path = write_lines(home / "r.jsonl", [gym_row(0, 0)])
    assert "The run has no requests" in bring(path)
    ask("Hello", "Hi")
    bring(path)
    assert joins(gateway) == {"0": (1, 1)}


def test_a_request_stays_with_the_sample_that_has_it(gateway, ask, bring, home):
    ask("Hello", "Hi")
    bring(write_lines(home / "a.jsonl", [gym_row(0, 0)]))
    bring(write_lines(home / "b.jsonl", [gym_row(0, 1)]))
    assert (model_of(gateway)["sample_count"], model_of(gateway)["count/latency_s"]) == (2, 1)


def test_tasks_that_share_a_name_stay_apart(gateway, bring, home):
    rows = [skills_row(id=name) for name in ("a", "b", "a")]
    bring(write_lines(home / "eval-results/one/output.jsonl", rows))
    bring(write_lines(home / "eval-results/two/output.jsonl", rows[1:2]))
    assert "4 unchanged" in bring(home)
    assert set(joins(gateway)) == {"a#0", "b", "a#2", "two/b"}


def test_a_task_is_known_by_its_id_on_whatever_line_it_stands(gateway, bring, home):
    for seed, names in enumerate(("ab", "ba")):
        write_lines(home / f"output-rs{seed}.jsonl", [skills_row(id=name) for name in names])
    bring(home)
    assert set(joins(gateway)) == {"a", "b"}


def test_the_model_is_the_one_that_the_requests_named(gateway, ask, bring, home):
    ask("Hello", "Hi", model="small")
    ask("Hello", "Hi", model="large")
    unnamed = write_lines(home / "output.jsonl", [skills_row()])
    assert "large, small. Say which with --model" in bring(unnamed, status=2)
    assert "1 of 1" in bring(unnamed, "--model", "large")
    dated = gym_row(0, 0, id="id-1", model="small-2026-01-01")
    assert "Model: small." in bring(write_lines(home / "r.jsonl", [dated]))
    other = write_lines(home / "r.jsonl", [gym_row(0, 0, model="other")])
    assert "no request for other, only for large, small" in bring(other)


GOOD = json.dumps(gym_row(0, 0))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("b.jsonl", f"{GOOD}\n{GOOD[:50]}", "b.jsonl, line 2: not valid JSON"),
        ("b.jsonl", json.dumps(gym_row(1, -1)), "line 1: '_ng_rollout_index' must be"),
        ("b.jsonl", json.dumps(gym_row(1, 0, reward=float("inf"))), "'reward' is not a finite"),
        ("b.jsonl", f"{GOOD}\n{json.dumps(skills_row())}", "line 2: there is no 'response'"),
        ("b.jsonl", json.dumps(gym_row(1, 0, sample_id="x" * 2000)), "max_label_length"),
        ("b.jsonl", GOOD, "a.jsonl, line 1 and in b.jsonl, line 1"),
        ("b.jsonl", '{"task": 1}', "b.jsonl: this is not a harness's output"),
        ("b.eval", "PK", "not a whole .eval archive"),
        ("b.jsonl", None, "No such file"),
    ],
    ids=range(9),
)
def test_a_bad_file_stores_nothing(gateway, bring, home, monkeypatch, name, content, cause):
    monkeypatch.setattr("earpiece.cli.import.BATCH_BYTES", 2)  # each row is a batch
    (home / "a.jsonl").write_text(GOOD)
    if content:
        (home / name).write_text(content)
    assert cause in bring("a.jsonl", name, status=2)
    assert gateway.http.get("/stats", params={"run": gateway.run}).status_code == 404


@pytest.mark.parametrize("change", [{"task": None}, {"repeat": -1}, {"scores": {"latency_s": 1}}])
def test_the_route_checks_what_it_is_sent(gateway, change):
    row = {"run": gateway.run, "time": 1, "model": "m", "task": "t", "repeat": 0, "scores": {}}
    row["imported"] = "gym:"
    reply = gateway.http.post("/imports", json=[row, row | change])
    assert reply.status_code == 400
    assert "row 2" in reply.text
    assert gateway.http.get("/stats", params={"run": gateway.run}).status_code == 404


@pytest.mark.parametrize("with_redis", [False, True])
def test_it_needs_no_gateway_and_no_requests(earpiece, home, request, with_redis):
    redis = ["--redis-url", request.getfixturevalue("redis_server").url] if with_redis else []
    write_lines(home / "output.jsonl", [skills_row(), skills_row(is_correct=False)])
    for wanted in ("2 new", "2 unchanged"):
        status, out, err = earpiece(
            "import", "output.jsonl", "--run", "r", "--data-dir", "d", *redis
        )
        assert status == 0
        assert wanted in out
        assert "it is 'unknown'" in err
    _, out, _ = earpiece("stats", "r", "--format", "json", *(redis or ["--data-dir", "d"]))
    (model,) = json.loads(out)["agent_metrics"]
    assert (model["sample_count"], model["mean/is_correct"]) == (2, 0.5)


def test_a_streamed_reply_is_found_and_continued(gateway, backend, bring, home):
    words = [chunk({"content": f"w{number} "}) for number in range(5)]
    pieces = [piece for word in words for piece in (word, 0.01)]
    backend.answer = lambda call: stream(call, [*pieces, chunk(None, "stop"), event(b"[DONE]")])
    said = {"role": "assistant", "content": "w0 w1 w2 w3 w4"}
    for messages in ([user("One")], [user("One"), said, user("Two")]):
        gateway.chat(messages=messages, stream=True).raise_for_status()
    assert model_of(gateway)["sample_count"] == 1
    row = gym_row(0, 0, "One", [said, user("Two"), said])
    assert "1 of 1" in bring(write_lines(home / "r.jsonl", [row]))


def test_a_fallbacks_answer_counts_for_the_fallback(serve, upstream, earpiece, home):
    def answer(call):
        return web.Response(status=503) if call.json["model"] == "m" else completion("Hi")

    upstream.answer = answer
    upstreams = {"local": {"base_url": upstream.url, "retries": 0}}
    gateway = serve(upstreams=upstreams, models={"m": {"fallbacks": ["spare"]}, "spare": {}})
    gateway.chat().raise_for_status()
    path = write_lines(home / "r.jsonl", [gym_row(0, 0)])
    for wanted in ("1 new", "1 unchanged"):
        assert wanted in earpiece("import", path, "--run", "default", "--gateway", gateway.url)[1]
    assert (model_of(gateway)["agent_ref"]["name"], joins(gateway)) == ("spare", {"0": (3, 3)})


def test_nothing_is_imported_while_redis_is_down(serve, upstream, redis_server, earpiece, home):
    gateway = serve(upstream=upstream.url, redis_url=redis_server.url)
    gateway.chat().raise_for_status()
    redis_server.kill()
    path = write_lines(home / "r.jsonl", [gym_row(0, 0)])
    for run in ("default", "only-in-redis"):
        for where in (("--gateway", gateway.url), ("--config", gateway.config)):
            status, _, err = earpiece("import", path, "--run", run, *where)
            assert (status, "Import when it is back" in err) == (2, True), err
    assert "count/reward" not in model_of(gateway)
