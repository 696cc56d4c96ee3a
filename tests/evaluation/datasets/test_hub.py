"""`hf://` through the real huggingface-hub, against a stand-in for the Hub."""

import hashlib

import pytest
from aiohttp import web

from earpiece.errors import UsageError
from tests.support.datasets import FOX, JAY, cell, heard_and_expected, parquet, read

COMMIT = "c0ffee" * 6 + "0000"
FILES = {
    "README.md": b"# Birds",
    "data/test-0.parquet": parquet([{"audio": cell(FOX), "text": "red fox"}]),
    "data/test-1.parquet": parquet([{"audio": cell(JAY), "text": "blue jay"}]),
    "data/train-0.parquet": parquet([{"audio": cell(JAY), "text": "training"}]),
    "loose/metadata.csv": b"file_name,text\nclips/a.wav,red fox\n",
    "loose/clips/a.wav": FOX,
}
ROOT = "hf://datasets/zoo/birds"


def hub_reply(call):
    path = call.path
    if path.startswith("/api/datasets/zoo/birds/tree/"):
        entries = [
            {"type": "file", "path": n, "size": len(d), "oid": "0"} for n, d in FILES.items()
        ]
        return web.json_response(entries)
    if path.startswith("/api/datasets/zoo/birds"):
        return {"id": "zoo/birds", "sha": COMMIT, "siblings": [{"rfilename": n} for n in FILES]}
    if data := FILES.get(path.removeprefix(f"/datasets/zoo/birds/resolve/{COMMIT}/")):
        etag = f'"{hashlib.sha256(data).hexdigest()}"'
        return web.Response(body=data, headers={"x-repo-commit": COMMIT, "etag": etag})
    return web.Response(status=404, headers={"x-error-code": "RepoNotFound"})


@pytest.fixture
def downloads(make_upstream, monkeypatch, tmp_path):
    """Returns a function that lists the files which were downloaded."""
    from huggingface_hub import constants

    hub = make_upstream(hub_reply)
    root = hub.url.removesuffix("/v1")
    # The library read HF_ENDPOINT into these two when it was imported.
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, root)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", root)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)

    return lambda: sorted(
        call.path.partition(f"/{COMMIT}/")[2]
        for call in hub.calls
        if "/resolve/" in call.path and call.request.method == "GET"
    )


def test_shards_are_downloaded_once_and_only_as_far_as_the_limit(downloads):
    assert len(read(f"{ROOT}/data/test*", limit=1).tasks) == 1
    assert downloads() == ["data/test-0.parquet"]
    found = heard_and_expected(read(f"{ROOT}@main/data/test*"))
    assert found == [("red fox", "red fox"), ("blue jay", "blue jay")]
    assert downloads() == ["data/test-0.parquet", "data/test-1.parquet"]


@pytest.mark.parametrize("path", ["loose", "loose/metadata.csv"])
def test_a_table_comes_with_its_clips(downloads, path):
    assert heard_and_expected(read(f"{ROOT}/{path}")) == [("red fox", "red fox")]
    assert downloads() == ["loose/clips/a.wav", "loose/metadata.csv"]


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        (f"{ROOT}/data", f"several splits.*'{ROOT}/data/test\\*'"),
        (f"{ROOT}/date", "holds: README.md, data, loose"),
        ("hf://datasets/zoo/fish", "set HF_TOKEN"),
        ("hf://zoo/birds", "hf://datasets/OWNER/NAME/PATH"),
    ],
)
def test_a_wrong_address_is_refused_before_any_download(downloads, address, cause):
    with pytest.raises(UsageError, match=cause):
        read(address)
    assert downloads() == []
