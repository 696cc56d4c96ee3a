import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from earpiece.settings import Settings, load_settings
from tests.support.gateway import clean_environment
from tests.support.shared import ROOT

DOCKERFILE = (ROOT / "Dockerfile").read_text()


@pytest.fixture(scope="module")
def compose(tool):
    def services(*profiles):
        flags = [f"--profile={profile}" for profile in profiles]
        return json.loads(tool("docker-compose", *flags, "config", "--format", "json"))["services"]

    return services


@pytest.mark.parametrize(
    ("profiles", "added"),
    [
        ([], set()),
        (["vllm"], {"vllm"}),
        (["cpu"], {"whisper"}),
        (["cpu", "monitoring"], {"whisper", "prometheus", "grafana"}),
    ],
)
def test_each_profile_adds_its_services(compose, profiles, added):
    assert set(compose(*profiles)) == {"gateway", "redis"} | added


def test_every_mounted_file_exists_and_every_port_stays_on_loopback(compose):
    services = compose("*").values()
    volumes = [volume for service in services for volume in service["volumes"]]
    paths = [Path(volume["source"]) for volume in volumes if volume["type"] == "bind"]
    paths += [Path(s["build"]["context"], "Dockerfile") for s in services if "build" in s]
    assert len(paths) > 5
    assert [path for path in paths if not path.exists()] == []
    assert {port["host_ip"] for s in services for port in s.get("ports", ())} == {"127.0.0.1"}


@pytest.mark.parametrize(("profile", "service"), [("vllm", "vllm"), ("cpu", "whisper")])
def test_the_settings_point_at_the_model_which_stops_after_the_drain(compose, profile, service):
    services, settings = compose(profile), load_settings(ROOT / "deploy/compose/earpiece.yaml")
    host = urlsplit(settings.upstreams["local"].base_url).hostname
    assert host in services[service]["networks"]["default"]["aliases"]
    assert {service, "redis"} <= set(services["gateway"]["depends_on"])
    minutes = int(services["gateway"]["stop_grace_period"].removesuffix("m0s"))
    assert 60 * minutes > settings.drain_seconds


def test_the_whisper_service_uses_flags_that_exist(compose):
    name, *words = compose("cpu")["whisper"]["command"]
    usage = subprocess.check_output([sys.executable, "-m", "earpiece", name, "-h"], text=True)
    assert set(words[::2]) <= set(re.findall(r"--[\w-]+", usage))


def test_every_variable_is_a_setting():
    files = [ROOT / "docker-compose.yml", *(ROOT / "deploy").rglob("*.yaml")]
    text = DOCKERFILE + "".join(file.read_text() for file in files)
    names = {name.lower() for name in re.findall(r"EARPIECE_(\w+)", text)}
    assert names - set(Settings.model_fields) == {"config"}


def test_the_image_copies_only_what_its_build_context_keeps():
    lines = re.findall(r"^COPY (?!--from)(.+) \S+$", DOCKERFILE, re.MULTILINE)
    kept = re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert sorted(" ".join(lines).split()) == sorted(kept)
    assert all((ROOT / name).exists() for name in kept)


def test_the_images_health_check_passes_only_while_the_gateway_runs(serve, upstream):
    _, *arguments = json.loads(re.search(r"HEALTHCHECK[^\[]+(\[.+\])", DOCKERFILE)[1])
    gateway = serve(upstream=upstream.url, api_keys=["a-key"])
    environment = clean_environment(EARPIECE_PORT=str(gateway.port))

    def healthy():
        command = [sys.executable, *arguments]
        return subprocess.run(command, env=environment, capture_output=True).returncode == 0

    assert healthy()
    gateway.stop()
    assert not healthy()


def test_the_workflow_is_valid_and_calls_the_ci_script(tool):
    workflow = ROOT / ".github/workflows/ci.yml"
    tool("actionlint", workflow)
    assert {"run": ".ci/run"} in yaml.safe_load(workflow.read_text())["jobs"]["test"]["steps"]


def test_the_images_workflow_is_valid_and_brings_up_the_cpu_profile(tool, compose):
    workflow = ROOT / ".github/workflows/image.yml"
    tool("actionlint", workflow)
    job = yaml.safe_load(workflow.read_text())["jobs"]["compose"]
    commands = "\n".join(step.get("run", "") for step in job["steps"])
    assert re.search(r"compose build\n.*compose up .*\ndeploy/smoke.sh", commands)
    named = set(re.findall(r"compose (?:exec -T|kill --signal HUP|stop) (\w+)", commands))
    assert named | {"whisper"} == set(compose(job["env"]["COMPOSE_PROFILES"]))


def test_the_smoke_test_passes_only_if_the_whole_clip_is_heard(serve, upstream):
    gateway = serve(upstream=upstream.url)
    command = [ROOT / "deploy/smoke.sh", "m", gateway.url]
    failed = subprocess.run(command, capture_output=True, text=True)
    assert (failed.returncode, failed.stderr[:24]) == (1, "Expected whole recording")
    upstream.answer = lambda call: {"text": "You have now heard the whole recording."}
    upstream.health = 503  # it waits for a model that loads
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as smoke:
        assert "503" in smoke.stderr.readline()
        upstream.health = 200
        assert smoke.wait(120) == 0


def test_a_settings_file_that_an_editor_replaces_reaches_the_gateway(compose):
    gateway = compose()["gateway"]
    folders = [one["target"] for one in gateway["volumes"] if one["type"] == "bind"]
    assert folders == [str(Path(gateway["environment"]["EARPIECE_CONFIG"]).parent)]
