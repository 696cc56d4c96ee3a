"""What each importer reads from its harness's files."""

import json
import math
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from earpiece.errors import UsageError
from earpiece.evaluation.harnesses import find_outputs
from earpiece.evaluation.harnesses.base import OutputFile
from earpiece.evaluation.harnesses.importer import SampleSpool
from earpiece.wire.conversation import prompt_digest, reply_digest
from tests.support.harness_output import (
    gym_row,
    inspect_sample,
    lm_eval_row,
    lmms_eval_row,
    output_text,
    skills_row,
    write_inspect_log,
    write_lines,
)


def read(path, kind):
    """The samples, and the notes as one text."""
    ((found, harness),) = find_outputs([path])
    assert harness.name == kind
    samples = list(harness.read(file := OutputFile(found)))
    return samples, " ".join(file.notes)


def test_gym(tmp_path):
    asr = {"wer": 0.25, "text": "a b c d", "pred_text": "a b c", "is_correct": True, "per": None}
    rows = [
        gym_row(4, 2, seed=2, sample_id="s1", split="clean", **asr),
        gym_row(5, 0, wer=None, text="", pred_text="uh huh", reward=0),
        gym_row(6, 0, mask_sample=True),
    ]
    (first, second), notes = read(write_lines(tmp_path / "r.jsonl", rows), "gym")
    assert (first.task, first.repeat, first.subset, first.seed) == ("s1", 2, "clean", 2)
    assert (first.scores, first.counts) == ({"reward": 1, "is_correct": 1}, {"wer": (1, 4)})
    assert (second.task, second.scores, second.counts) == ("5", {"reward": 0}, {"wer": (2, 0)})
    assert "mask_sample" in notes


def test_a_gym_rollout_is_found_by_its_last_turn(tmp_path):
    call = [{"type": "function_call", "call_id": "c"}, {"type": "function_call_output"}]
    rows = [gym_row(0, 0, "Why?", [*call, output_text("So.")]), gym_row(0, 1, "Why?", call)]
    samples, _ = read(write_lines(tmp_path / "r.jsonl", rows), "gym")
    assert [s.reply_digest for s in samples] == [reply_digest("So."), reply_digest("", ["c"])]
    assert samples[0].prompt_digest == prompt_digest("Why?")


def test_nemo_skills(tmp_path):
    counts = {"wer": 0.1, "wer_errors": 1, "wer_ref_words": 10, "wer_deletions": 1}
    data_set = {"level": 5, "expected_answer": 4, "correct_answer": 2, "generation_time": 1.5}
    rows = [
        skills_row(id="s1", subset_for_metrics="libri", **counts, **data_set),
        {"generation": "4", "symbolic_correct": False, "judgement": "Fine.\nJudgement: Yes"},
        skills_row(num_audio_chunks=2),
    ]
    path = write_lines(tmp_path / "eval-results/asr/output-rs7.jsonl", rows)
    (first, second, cut), notes = read(path, "nemo-skills")
    assert (first.task, first.repeat, first.seed) == ("s1", 7, 7)
    assert (first.subset, first.benchmark) == ("libri", "asr")
    assert (first.scores, first.counts) == ({"is_correct": 1}, {"wer": (1, 10)})
    assert (second.task, second.scores) == ("1", {"symbolic_correct": 0, "judge_correct": 1})
    assert cut.reply_digest is None
    assert "enable_audio_chunking" in notes


def judged(tmp_path, *judgements):
    rows = [{"generation": "x", "judgement": text} for text in judgements]
    samples, notes = read(write_lines(tmp_path / "output.jsonl", rows), "nemo-skills")
    return [sample.scores for sample in samples], notes


def test_every_judged_row_of_nemo_skills_has_a_rating_and_a_verdict(tmp_path):
    texts = ("Rating: 3", "Rating: 9", "Rating: 2.5", "Yes", "Yes, hm. Judgement: No", "Error")
    scores, notes = judged(tmp_path, *texts)
    assert [s["judge_rating"] for s in scores] == [3, 5, 2.5, 5, 0, 0]
    assert [s["judge_correct"] for s in scores] == [1, 1, 0, 1, 0, 0]
    assert "no verdict" in notes


def test_a_judges_criteria_are_read_as_mmau_pro_reads_them(tmp_path):
    full = "CORRECTNESS: 5 - no error\nRELEVANCE: 5\nCOMPLETENESS: 4\nCLARITY: 5\nOVERALL: 4.5"
    scores, notes = judged(tmp_path, "I cannot say.", full, "Correctness: 1 - yes, wrong")
    assert [(s["judge_correct"], s["judge_correctness"], s["judge_overall"]) for s in scores] == [
        (1, 3, 3),
        (1, 5, 4.5),
        (0, 1, 2.5),
    ]
    assert "counts as 3" in notes


def test_each_of_nemo_skills_rates_keeps_its_counts(tmp_path):
    row = {"generation": "x", "per": 0.25, "per_errors": 1, "per_operations": 4, "per_correct": 3}
    rates = ("cer", "wer_c", "wer_pc", "cpwer", "strict_wer")
    for rate in rates:
        row |= {rate: 0.5, f"{rate}_errors": 1, f"{rate}_ref_words": 2, f"{rate}_deletions": 1}
    row |= {"content_wer": 0.1, "answer": 4}
    (sample,), _ = read(write_lines(tmp_path / "output.jsonl", [row]), "nemo-skills")
    assert sample.counts == {"per": (1, 4), **dict.fromkeys(rates, (1, 2))}
    assert sample.scores == {"content_wer": 0.1}


def test_gyms_failed_and_missing_rollouts_are_counted_in_a_note(tmp_path):
    keys = [{"_ng_task_index": n, "_ng_rollout_index": 0} for n in range(3)]
    write_lines(tmp_path / "r_materialized_inputs.jsonl", keys)
    failed = [key | {"_ng_failure_class": "judge_failed"} for key in (keys[0], keys[1], keys[1])]
    write_lines(tmp_path / "r_failures.jsonl", failed)
    samples, notes = read(write_lines(tmp_path / "r.jsonl", [gym_row(0, 0)]), "gym")
    assert len(samples) == 1
    assert "1 judge_failed, 1 missing" in notes


@pytest.mark.parametrize(
    ("name", "compression"), [("a.json", None), ("a.eval", zipfile.ZIP_DEFLATED), ("a.eval", 93)]
)
def test_inspect(tmp_path, name, compression):
    values = ["C", "I", "P", "N", 0.25, "Yes", "3", {"a": "C", "b": 2}, math.nan, "text"]
    samples = [inspect_sample(n, 2, value, id=f"id-{n}") for n, value in enumerate(values)]
    samples.append({"id": "broke", "epoch": 1, "error": {"message": "timed out"}})
    log = write_inspect_log(tmp_path / name, samples, "evals/quiz", compression)
    found, notes = read(log, "inspect")
    assert [s.scores.get("match") for s in found[:7]] == [1, 0, 0.5, 0, 0.25, 1, 3]
    assert [s.scores for s in found[7:]] == [{"match.a": 1, "match.b": 2}, {}, {"match": 0}, {}]
    first = found[0]
    assert (first.task, first.repeat, first.id) == ("0", 1, "id-0")
    assert (first.model, first.benchmark) == ("m", "quiz")
    assert "'match' is left out where it is NaN" in notes
    assert "'match' is 0 where its text is no grade" in notes


def test_inspects_folder_for_a_sample_and_its_reducer(tmp_path):
    about = {"task": "quiz", "config": {"epochs_reducer": ["max"]}}
    members = {
        "header.json": {"version": 2, "status": "success", "eval": about},
        "reductions.json": [{"scorer": "match", "samples": [{"sample_id": "a", "value": "C"}]}],
        "samples/a_epoch_1.json": inspect_sample("a", 1, "C", metadata={"subset": "s"}),
        "samples/a_epoch_2/sample.json": inspect_sample("a", 2, "I", messages=None),
        "samples/a_epoch_2/metadata.json": {"subset": "s"},
        "samples/a_epoch_2/messages/0.json": [],
        "samples/a_epoch_2/skeleton.json": {},
    }
    with zipfile.ZipFile(tmp_path / "a.eval", "w") as archive:
        for name, content in members.items():
            archive.writestr(name, json.dumps(content))
    samples, notes = read(tmp_path, "inspect")
    assert [(s.subset, s.repeat, s.scores) for s in samples] == [
        ("s", 0, {"match": 1, "match.max": 1}),
        ("s", 1, {"match": 0, "match.max": 1}),
    ]
    assert "the reducer max" in notes


def test_lm_eval(tmp_path):
    date = "2026-01-02T03-04-05.678"
    (tmp_path / f"results_{date}.json").write_text(json.dumps({"model_name": "m"}, indent=2))
    rows = [
        lm_eval_row(doc, "Why?", ["4", "5"], filter, exact_match=score, bleu=["4", "4"])
        for filter, score in [("strict", 0), ("loose", 1)]
        for doc in (0, 1)
    ]
    write_lines(tmp_path / f"samples_my_task_{date}.jsonl", rows)
    samples, notes = read(tmp_path, "lm-eval")
    assert [(s.task, s.repeat) for s in samples] == [("0", 0), ("0", 1), ("1", 0), ("1", 1)]
    scores = {"exact_match,strict": 0, "exact_match,loose": 1}
    assert [s.scores for s in samples] == [scores, {}, scores, {}]
    assert (samples[1].model, samples[1].benchmark) == ("m", "my_task")
    assert samples[1].prompt_digest == prompt_digest("Why?")
    assert samples[1].reply_digest == reply_digest("5")
    assert "'bleu,strict' is left out" in notes


def test_lm_evals_file_that_ends_within_a_filter_is_refused(tmp_path):
    rows = [lm_eval_row(doc, filter=name, acc=1) for name in "ab" for doc in (0, 1)]
    with pytest.raises(UsageError, match="filters do not have the same documents"):
        read(write_lines(tmp_path / "samples_quiz.jsonl", rows[:3]), "lm-eval")


def test_whole_numbers_may_have_a_point(tmp_path):
    (sample,), _ = read(
        write_lines(tmp_path / "r.jsonl", [gym_row(1.0, 2.0, sample_id=7.0)]), "gym"
    )
    assert (sample.task, sample.repeat) == ("7", 2)


@pytest.mark.parametrize("choices", [1, 3])
def test_lm_evals_choices_are_one_sample(tmp_path, choices):
    row = lm_eval_row(0, acc=1.0) | {"resps": choices * [[["-0.5", "True"]]]}
    (sample,), _ = read(write_lines(tmp_path / "samples_mc.jsonl", [row]), "lm-eval")
    assert (sample.scores, sample.reply_digest) == ({"acc": 1}, None)


def test_lmms_eval(tmp_path):
    (tmp_path / "20260102_030405_results.json").write_text('{"model_name": "m"}')
    texts = {"gt": "one two three", "pred": "One, two."}
    row = lmms_eval_row(3, reply="A", resps=["It is A"], acc=1, mmau={"overall": 0}, wer=texts)
    write_lines(tmp_path / "20260102_030405_samples_asr.jsonl", [row])
    (sample,), notes = read(tmp_path, "lmms-eval")
    assert (sample.task, sample.model, sample.benchmark) == ("3", "m", "asr")
    assert (sample.scores, sample.counts) == ({"acc": 1, "mmau": 0}, {"recounted_wer": (1, 3)})
    assert sample.reply_digest == reply_digest("It is A")
    assert "recounted_wer" in notes


def test_only_lmms_evals_metrics_are_scores(tmp_path):
    path = write_lines(tmp_path / "1_samples_v.jsonl", [lmms_eval_row(0, wer=0.5, language=3, n=2)])
    assert read(path, "lmms-eval")[0][0].scores == {"wer": 0.5, "n": 2}
    configs = {"v": {"metric_list": [{"metric": "wer"}]}}
    (tmp_path / "1_results.json").write_text(json.dumps({"configs": configs}))
    assert read(path, "lmms-eval")[0][0].scores == {"wer": 0.5}


def test_a_folder_gives_only_its_samples_and_each_file_once(tmp_path):
    rollouts = write_lines(tmp_path / "rollouts.jsonl", [gym_row(0, 0)])
    write_lines(tmp_path / "rollouts_failures.jsonl", [gym_row(0, 0)])
    write_lines(tmp_path / "rollouts_materialized_inputs.jsonl", [{"responses_create_params": {}}])
    write_lines(tmp_path / "tmp-eval-results/asr/output.jsonl", [skills_row()])
    write_lines(tmp_path / "empty.jsonl", [])
    (tmp_path / "rollouts_aggregate_metrics.json").write_text("[\n{}\n]")
    (tmp_path / "._rollouts.jsonl").write_bytes(b"\0\5\x16\7\xff")
    assert [path for path, _ in find_outputs([tmp_path, rollouts])] == [rollouts]
    with pytest.raises(UsageError, match="holds none of inspect's output"):
        find_outputs([tmp_path], "inspect")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_reads_the_same(tmp_path, encoding):
    lines = [json.dumps(skills_row(id=name), ensure_ascii=False) for name in ("é\u2028", "b")]
    (tmp_path / "output.jsonl").write_bytes("\r\n\r\n".join(["", *lines]).encode(encoding))
    samples, _ = read(tmp_path, "nemo-skills")
    assert [sample.task for sample in samples] == ["é\u2028", "b"]


ROWS = [
    gym_row(0, 0, wer=0.5, text="a b", pred_text="a"),
    skills_row(wer_errors=1, wer_ref_words=2),
]
ROWS += [lm_eval_row(0, acc=1), lmms_eval_row(0, acc=1)]
ROWS += [{"version": 2, "eval": {"task": "t"}, "samples": [inspect_sample(0, 1, "C")]}]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=4,
)


@given(st.sampled_from(ROWS), VALUES, st.data())
def test_any_damage_is_read_or_refused_with_the_files_name(tmp_path_factory, row, value, data):
    row = node = json.loads(json.dumps(row))
    while True:
        key = data.draw(st.sampled_from(list(node if type(node) is dict else range(len(node)))))
        if not (node[key] and isinstance(node[key], dict | list) and data.draw(st.booleans())):
            break
        node = node[key]
    node[key] = value
    path = write_lines(tmp_path_factory.getbasetemp() / "damaged.jsonl", [row])
    try:
        spool = SampleSpool(find_outputs([path]))
    except UsageError as error:
        assert "damaged.jsonl" in str(error)  # noqa: PT017
    else:
        assert all(math.isfinite(x) for _, sample in spool for x in sample.scores.values())
        spool.close()
