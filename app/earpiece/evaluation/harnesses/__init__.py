"""Reads other harnesses' output into a run. Each harness has one importer, listed here."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from earpiece.errors import UsageError
from earpiece.evaluation.harnesses import gym, inspect, lm_eval, lmms_eval, nemo_skills
from earpiece.evaluation.harnesses.base import Harness, bad_file, read_document, read_lines
from earpiece.wire.body import Json

HARNESSES = {
    module.HARNESS.name: module.HARNESS
    for module in (gym, inspect, lm_eval, lmms_eval, nemo_skills)
}

_SUFFIXES = (".jsonl", ".json", ".eval")
_WHAT_TO_GIVE = (
    "Give NeMo Gym's rollouts, NeMo-Skills' output*.jsonl, an Inspect log, or the samples file "
    "that lm-eval or lmms-eval writes with --log_samples."
)


def find_outputs(paths: Sequence[Path], kind: str | None = None) -> list[tuple[Path, Harness]]:
    """The files to import, each once. Those in a folder that hold no samples are passed over."""
    among = [HARNESSES[kind]] if kind else list(HARNESSES.values())
    whose = f"{kind}'s output" if kind else "a harness's output"
    found: dict[Path, tuple[Path, Harness]] = {}
    for given in paths:
        files = _files_under(given) if given.is_dir() else [given]
        outputs = [(file, harness) for file in files if (harness := _harness_of(file, among))]
        if not outputs:
            cause = f"this {'folder holds none of' if given.is_dir() else 'is not'} {whose}."
            raise bad_file(given, f"{cause} {_WHAT_TO_GIVE}")
        found |= {file.resolve(): (file, harness) for file, harness in outputs}
    return list(found.values())


def _files_under(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.rglob("*")):
        parts = path.relative_to(folder).parts
        # NeMo-Skills keeps a copy from before its judge ran, and Gym a list of failed tries.
        is_aside = "tmp-eval-results" in parts or path.name.endswith("_failures.jsonl")
        is_hidden = any(part.startswith(".") for part in parts)
        if path.suffix.lower() in _SUFFIXES and path.is_file() and not (is_aside or is_hidden):
            yield path


def _harness_of(path: Path, among: list[Harness]) -> Harness | None:
    if path.suffix.lower() == ".eval":
        return inspect.HARNESS if inspect.HARNESS in among else None
    first = _first_object(path)
    return next((harness for harness in among if harness.recognises(first)), None)


def _first_object(path: Path) -> Json:
    try:
        return next(read_lines(path, lambda row, _: [row]), {})
    except UsageError:
        if path.suffix.lower() != ".json":
            raise
    return read_document(path)
