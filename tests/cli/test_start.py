"""Settings, what stops a start, and `earpiece check`."""

import subprocess
import sys

import pytest
import yaml
from aiohttp import web

from earpiece.errors import UsageError
from earpiece.settings import Settings, load_settings
from earpiece.upstream.address import resolve_addresses
from tests.support.gateway import clean_environment
from tests.support.upstream import completion


def earpiece(folder, command, settings, *flags):
    (folder / "e.yaml").write_text(yaml.safe_dump(settings))
    words = [sys.executable, "-m", "earpiece", command, "--config", "e.yaml", *flags]
    env = clean_environment()
    return subprocess.run(words, cwd=folder, env=env, capture_output=True, text=True, timeout=120)


def test_flag_beats_environment_beats_dotenv_beats_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = {"port": 1, "workers": 1, "max_clips": 1, "max_body_mb": 1}
    (tmp_path / "e.yaml").write_text(
        yaml.safe_dump(file | {"upstreams": {"Local": {"retries": 9}}})
    )
    (tmp_path / ".env").write_text(
        "EARPIECE_PORT=2\nEARPIECE_WORKERS=2\nEARPIECE_MAX_CLIPS=2\nX=1\n"
    )
    variables = {
        "PORT": "3",
        "WORKERS": "3",
        "UPSTREAMS__LOCAL__API_KEY": "123",
        "API_KEYS": "a, b",
    }
    for name, value in (variables | {"AUDIO_HOSTS": '["x.example"]'}).items():
        monkeypatch.setenv(f"EARPIECE_{name}", value)
    settings = load_settings(tmp_path / "e.yaml", {"port": 4, "host": None})
    assert (settings.port, settings.workers, settings.max_clips, settings.max_body_mb) == (
        4,
        3,
        2,
        1,
    )
    local = settings.upstreams["Local"]
    assert (local.retries, local.api_key.get_secret_value()) == (9, "123")
    assert (len(settings.api_keys), settings.audio_hosts) == (2, ["x.example"])


def test_the_variables_that_kubernetes_sets_do_no_harm(monkeypatch):
    monkeypatch.setenv("EARPIECE_PORT", "tcp://127.0.0.1:8080")
    monkeypatch.setenv("EARPIECE_SERVICE_HOST", "127.0.0.1")
    assert load_settings().port == 8080


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("upstreams: {a: {base_ur: x}}", r"upstreams\.a\.base_ur: .*'base_url'"),
        ("models: {a: {prices: {input: 1}}}", r"models\.a\.prices\.input: .*input_per_million"),
        ("api_keys: [{key: sesame, nam: x}]", r"api_keys\.0\.nam: .*'name'"),
        ("Audio-Root: /x", "'audio_root'"),
        ("long_audio: jion", "long_audio: .*'join'"),
        ("upstreams: {local: {}}\ndefault_upstream: locl", "default_upstream: .*'local'"),
        ("port: 1\nport: 2", "line 2.*twice"),
        ("api_keys:\n\t- sesame", "line 2.*spaces"),
        ("- a", "name: value"),
    ],
)
def test_a_bad_file_is_refused_with_the_place_and_the_fix(tmp_path, text, expected):
    (tmp_path / "e.yaml").write_text(text)
    with pytest.raises(UsageError, match=expected) as caught:
        load_settings(tmp_path / "e.yaml")
    assert "sesame" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_loads(tmp_path, encoding):
    (tmp_path / "e.yaml").write_bytes("port: '9'\r\naudio_hosts:\r\n".encode(encoding))
    assert load_settings(tmp_path / "e.yaml").port == 9


def test_pasted_spaces_and_keywords_in_any_case_are_understood(tmp_path):
    text = "long_audio: Parts\nupstreams:\n\xa0\xa0a:\xa0{provider: Groq}\n"
    (tmp_path / "e.yaml").write_text(text, "utf-8")
    settings = load_settings(tmp_path / "e.yaml")
    assert settings.long_audio == "parts"
    assert resolve_addresses(settings)[0]["a"].provider.name == "groq"


def test_with_no_settings_it_is_a_sidecar():
    (address,) = resolve_addresses(Settings())[0].values()
    assert (address.provider.name, address.bases) == ("vllm", ["http://127.0.0.1:8000/v1"])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"upstreams": {"a": {"api_key_env": "NO_SUCH_KEY"}}}, "NO_SUCH_KEY"),
        ({"upstreams": {"a": {"provider": "vllm"}, "b": {"api_key": "k"}}}, "upstreams.b: say"),
        ({"provider": "gemeni"}, "'gemini'"),
        ({"upstream": "localhost:8000"}, "http://"),
        ({"host": "0.0.0.0", "upstreams": {"a": {"api_key": "k"}}}, "--allow-anonymous"),
        ({"audio_root": "nowhere"}, "audio_root"),
        ({"data_dir": "e.yaml"}, "data_dir"),
        ({"redis_url": "localhost"}, "redis"),
    ],
)
def test_a_bad_setting_stops_the_start_in_plain_words(tmp_path, settings, expected):
    result = earpiece(tmp_path, "serve", settings)
    assert result.returncode == 2
    assert expected in result.stderr
    assert "Traceback" not in result.stderr


def test_the_log_shows_each_guess_and_a_taken_port_is_named(serve, upstream, tmp_path):
    gateway = serve(upstream=upstream.url.removesuffix("v1"))
    assert f"at {upstream.url} is vllm (guessed" in gateway.log
    assert "Cannot listen" in earpiece(tmp_path, "serve", {"port": gateway.port}).stderr


def verdicts(output):
    lines = output.splitlines()
    return {
        lines[at]: [line.split()[-1] for line in lines[at + 1 : at + 4]]
        for at in range(0, len(lines), 5)
    }


def test_check_passes_a_real_model_by_chat_and_by_upload(tmp_path, local_model):
    listed = earpiece(tmp_path, "check", {}, "--upstream", local_model.url)
    assert (listed.returncode, verdicts(listed.stdout)) == (0, {local_model.model: ["yes"] * 3})
    models = {"w": {"name": local_model.model, "audio_via": "transcriptions"}}
    assert (
        earpiece(tmp_path, "check", {"upstream": local_model.url, "models": models}).returncode == 0
    )


def test_check_tells_the_faults_apart(tmp_path, make_upstream):
    deaf = make_upstream(lambda call: completion("There is no audio in the message."))
    locked = make_upstream(lambda call: web.json_response({"error": "Unauthorized"}, status=401))
    upstreams = {
        "deaf": {"base_url": deaf.url},
        "text": {"base_url": deaf.url, "provider": "anthropic"},
        "locked": {"base_url": locked.url},
        "dead": {"base_url": make_upstream(start=False).url},
    }
    models = {name: {"upstream": name} for name in ("deaf", "text", "locked")}
    result = earpiece(tmp_path, "check", {"upstreams": upstreams, "models": models})
    assert result.returncode == 1
    assert verdicts(result.stdout) == {
        "deaf": ["yes", "yes", "NO"],
        "text": ["yes", "yes", "NO"],
        "locked": ["yes", "NO", "unknown"],
        "dead:*": ["NO", "unknown", "unknown"],
    }
