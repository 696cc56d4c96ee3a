"""The benchmark of /samples runs. It shares its set-up with that of /stats, which may change."""

import re

from benchmarks import samples


def test_it_measures_each_question_and_fails_on_a_miss(capsys, monkeypatch):
    monkeypatch.setattr(samples, "TARGETS", {"peak MiB": 1})
    assert samples.main(["--records", "4000", "--shape", "scored"]) == 1
    printed = capsys.readouterr().out
    assert re.search(r"peak MiB +\| at most 1 .*MISSED", printed)
    assert [name for name in samples.questions(4000) if f"  {name}: " not in printed] == []
