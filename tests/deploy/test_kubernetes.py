import subprocess
import sys

import kubernetes_validate
import pytest
import yaml

from earpiece.capture.writer import QUEUE_BYTES
from earpiece.settings import load_settings
from tests.support.shared import ROOT

OLDEST_KUBERNETES = "1.29"  # the first to run an init container beside the others by default


@pytest.fixture(scope="module")
def built(tool):
    """Each overlay's objects, by kind and name. Generated names lose their digest."""

    def objects(overlay):
        documents = yaml.safe_load_all(tool("kustomize", "build", f"deploy/kubernetes/{overlay}"))
        return {
            one["kind"]
            if one["kind"] == "ConfigMap"
            else (one["kind"], one["metadata"]["name"]): one
            for one in documents
        }

    return {overlay: objects(overlay) for overlay in ("sidecar", "replicas")}


@pytest.fixture(params=["sidecar", "replicas"])
def objects(request, built):
    return built[request.param]


def gateway_pod(objects):
    return objects["StatefulSet", "earpiece"]["spec"]["template"]["spec"]


def settings_of(objects, folder):
    path = folder / "earpiece.yaml"
    path.write_text(objects["ConfigMap"]["data"][path.name])
    return load_settings(path)


@pytest.mark.parametrize("version", [OLDEST_KUBERNETES, "1.37"])
def test_every_object_fits_the_strict_schema(objects, version):
    for one in objects.values():
        assert kubernetes_validate.validate(one, version, strict=True) == version


def test_every_service_reaches_a_port_of_its_pods(objects):
    services = [one for one in objects.values() if one["kind"] == "Service"]
    assert services
    for service in services:
        pod = objects["StatefulSet", service["metadata"]["name"]]["spec"]["template"]
        assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
        [port], [container] = service["spec"]["ports"], pod["spec"]["containers"]
        assert port["targetPort"] == container["ports"][0]["name"]


def test_the_settings_are_mounted_and_the_pod_outlives_their_drain(objects, tmp_path):
    pod, settings = gateway_pod(objects), settings_of(objects, tmp_path)
    [gateway] = pod["containers"]
    volume = {"name": "settings", "configMap": {"name": objects["ConfigMap"]["metadata"]["name"]}}
    assert volume in pod["volumes"]
    assert gateway["ports"][0]["containerPort"] == settings.port
    pause = int(gateway["lifecycle"]["preStop"]["exec"]["command"][-1])
    assert pod["terminationGracePeriodSeconds"] >= pause + settings.drain_seconds + 30


def mebibytes(quantity):
    return int(quantity[:-2]) * {"Mi": 1, "Gi": 1024}[quantity[-2:]]


def test_the_limits_cover_what_the_settings_allow(objects, tmp_path):
    pod, settings = gateway_pod(objects), settings_of(objects, tmp_path)
    live_sessions, reports_process, capture_queue = 20, 650, QUEUE_BYTES >> 20
    decoders = settings.decode_workers + 1  # one is the page's
    memory = (  # the formula in docs/limits.md
        (130 + 3 * settings.max_body_mb) * settings.workers
        + (2.5 + 0.125) * settings.max_inflight_mb
        + 0.1 * settings.max_connections * settings.workers
        + settings.max_waiting
        + (70 * decoders + live_sessions + reports_process) * settings.workers
        + capture_queue
    )
    assert memory <= mebibytes(pod["containers"][0]["resources"]["limits"]["memory"])
    assert f"gives {memory:,.0f} MiB" in (ROOT / "docs" / "deployment.md").read_text()
    [tmp] = [volume["emptyDir"] for volume in pod["volumes"] if volume["name"] == "tmp"]
    assert mebibytes(tmp["sizeLimit"]) >= 1.2 * settings.max_spool_mb
    [claim] = objects["StatefulSet", "earpiece"]["spec"]["volumeClaimTemplates"]
    assert (
        mebibytes(claim["spec"]["resources"]["requests"]["storage"]) >= 2 * settings.capture_max_mb
    )


def test_the_gateways_probes_need_no_key(built, serve, upstream):
    gateway = serve(upstream=upstream.url, api_keys=["a-key"])
    gateway.chat(headers={"api-key": "a-key"}).raise_for_status()
    [container] = gateway_pod(built["sidecar"])["containers"]
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert gateway.http.get(container[probe]["httpGet"]["path"]).status_code == 200


def test_vllm_stops_after_the_gateway_and_listens_only_for_it(built, tmp_path):
    [vllm] = gateway_pod(built["sidecar"])["initContainers"]
    assert vllm["restartPolicy"] == "Always"
    flags = dict(zip(vllm["args"][1::2], vllm["args"][2::2], strict=True))
    assert flags["--host"] == "127.0.0.1"
    upstream = settings_of(built["sidecar"], tmp_path).upstreams["local"]
    assert upstream.base_url == f"http://127.0.0.1:{flags['--port']}/v1"


def test_vllms_probe_passes_only_while_it_answers(built, upstream):
    [vllm] = gateway_pod(built["sidecar"])["initContainers"]
    script = vllm["livenessProbe"]["exec"]["command"][-1]
    assert script.count("8000") == 1
    command = [sys.executable, "-c", script.replace("8000", str(upstream.port))]
    assert subprocess.run(command, capture_output=True).returncode == 0
    assert [call.path for call in upstream.health_checks] == ["/health"]
    upstream.stop()
    assert subprocess.run(command, capture_output=True).returncode != 0


def test_replicas_get_the_password_before_the_url_that_uses_it(built):
    [gateway] = gateway_pod(built["replicas"])["containers"]
    names = [variable["name"] for variable in gateway["env"]]
    assert names.index("REDIS_PASSWORD") < names.index("EARPIECE_REDIS_URL")
    assert "EARPIECE_API_KEYS" in names
