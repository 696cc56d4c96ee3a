"""Who may open a session: keys, origins and client secrets."""

import base64
import signal
import time

import pytest
import yaml
from openai.types.realtime import ClientSecretCreateResponse
from websockets.exceptions import InvalidStatus

from earpiece.errors import Unauthorized
from earpiece.realtime.client_secrets import PREFIX, ClientSecrets, Grant
from earpiece.settings import Settings
from tests.realtime.support import kinds, quiet, session, voice
from tests.support.gateway import wait_for

KEY, SECRETS = "key-of-the-backend", "/v1/realtime/client_secrets"
AS_BACKEND = {"authorization": f"Bearer {KEY}"}


@pytest.fixture(scope="module")
def keyed(servers):
    upstream = servers.upstream()
    keys = [
        {"key": KEY, "name": "backend"},
        {"key": "key-of-a-reader", "can": ["read"]},
        {"key": "key-with-a-limit", "requests_per_minute": 1},
    ]
    settings = {"api_keys": keys, "cors_origins": ["https://app.example"], "workers": 2}
    gateway = servers.gateway(upstream=upstream.url, **settings)
    gateway.http.headers.update(AS_BACKEND)
    return gateway


def refusal(gateway, *path, **options):
    """The status and the code with which a handshake is refused."""
    with pytest.raises(InvalidStatus) as caught, session(gateway, *path, **options):
        pass
    response = caught.value.response
    return response.status_code, yaml.safe_load(response.body.decode())["error"]["code"]


def as_browser(key, origin="https://app.example"):
    return {"subprotocols": ["realtime", f"openai-insecure-api-key.{key}"], "origin": origin}


def test_the_handshake_checks_the_key_and_the_origin(keyed):
    assert refusal(keyed) == refusal(keyed, key="wrong") == (401, "invalid_api_key")
    assert refusal(keyed, **as_browser("wrong")) == (401, "invalid_api_key")
    assert refusal(keyed, key="key-of-a-reader") == (403, "missing_right")
    assert refusal(keyed, **as_browser(KEY, "https://other.example")) == (403, "origin_not_allowed")
    assert refusal(keyed, "/with/rn=x/v1/realtime", key=KEY) == (400, "invalid_request")
    assert refusal(keyed, "/v1/chat/completions", key=KEY) == (404, "not_found")
    with session(keyed, f"/v1/realtime?api-key={KEY}", **as_browser(KEY)) as live:
        assert live.socket.subprotocol == "realtime"
    assert KEY not in keyed.log


def test_with_no_keys_a_browser_must_use_a_name_that_no_site_controls(gateway):
    with session(gateway, origin=gateway.url):
        pass
    headers = {
        "host": "rebound.example",
        "origin": "http://rebound.example",
        "connection": "upgrade",
        "upgrade": "websocket",
        "sec-websocket-version": "13",
        "sec-websocket-key": base64.b64encode(bytes(16)).decode(),
    }
    assert gateway.http.get("/v1/realtime", headers=headers).status_code == 403


def test_a_request_that_lost_its_upgrade_is_told_so(gateway):
    assert gateway.http.get("/v1/realtime").json()["error"]["code"] == "websocket_required"


def test_each_turn_counts_against_the_keys_rate(keyed):
    with session(keyed, key="key-with-a-limit", manual=True) as live:
        assert live.turn(voice(1))["transcript"] == "Hi there."
        assert live.turn(voice(1))["error"]["code"] == "rate_limit_exceeded"


def test_a_client_secret_opens_sessions_on_any_worker_and_nothing_else(keyed):
    asked = {"transcription": {"model": "m", "prompt": "Private."}, "turn_detection": None}
    raw = keyed.sdk(KEY, "/run/browsers/v1").realtime.client_secrets.with_raw_response.create(
        session={"type": "transcription", "audio": {"input": asked}},
        expires_after={"anchor": "created_at", "seconds": 120},
    )
    secret = ClientSecretCreateResponse.model_validate_json(raw.content, strict=True)
    assert secret.expires_at == pytest.approx(time.time() + 120, abs=30)
    sealed = base64.urlsafe_b64decode(secret.value.removeprefix(PREFIX) + "==")
    assert KEY.encode() not in raw.content + sealed
    assert b"Private" not in sealed
    for _ in range(8):
        with session(keyed, "/v1/realtime", **as_browser(secret.value)) as live:
            assert live.turn(voice(1))["transcript"] == "Hi there."
    assert [(r["client"], r["model"]) for r in keyed.records("browsers")] == [("backend", "m")] * 8

    with_secret = {"authorization": f"Bearer {secret.value}"}
    assert keyed.chat(headers=with_secret).status_code == 401
    assert keyed.http.get("/stats", headers=with_secret).status_code == 401
    assert keyed.http.post(SECRETS, json={}, headers=with_secret).status_code == 401
    middle = len(secret.value) // 2
    forged = secret.value[:middle] + secret.value[middle:].swapcase()
    for wrong in (forged, PREFIX, f"{PREFIX}a"):
        assert refusal(keyed, key=wrong) == (401, "invalid_api_key")
    assert secret.value not in keyed.log


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({"expires_after": {"seconds": 9}}, 400),
        ({"expires_after": {"seconds": 7201}}, 400),
        ({"session": {"type": "realtime"}}, 400),
        ({"session": {"audio": {"input": {"transcription": {"prompt": "x" * 6000}}}}}, 413),
        ([], 400),
    ],
)
def test_a_bad_request_for_a_secret_is_refused(keyed, body, status):
    assert keyed.http.post(SECRETS, json=body).status_code == status


def test_a_key_that_only_reads_makes_no_secret(keyed):
    assert (
        keyed.http.post(SECRETS, headers={"authorization": "Bearer key-of-a-reader"}).status_code
        == 403
    )


async def test_a_secret_expires_and_only_replicas_with_its_sealing_key_open_it(tmp_path):
    first, second = (ClientSecrets(Settings(client_secret_key="k" * 32)) for _ in range(2))
    grant = Grant(int(time.time()) + 600, "a-key", {"type": "transcription"})
    assert await second.open(await first.seal(grant)) == grant
    with pytest.raises(Unauthorized, match="client_secret_key"):
        await ClientSecrets(Settings(data_dir=tmp_path)).open(await first.seal(grant))
    with pytest.raises(Unauthorized, match="expired"):
        await first.open(await first.seal(Grant(int(time.time()), None, {})))
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o600]


def test_with_no_keys_the_upstream_gets_the_key_that_made_the_secret(serve, upstream):
    gateway = serve(upstream=upstream.url)
    secret = gateway.http.post(SECRETS, headers=AS_BACKEND).json()["value"]
    with session(gateway, key=secret, manual=True) as live:
        live.turn(voice(1))
    assert upstream.calls[0].headers["authorization"] == f"Bearer {KEY}"


def test_a_reload_drops_no_session_but_that_of_a_key_which_it_revokes(serve, upstream):
    gateway = serve(upstream=upstream.url, api_keys=[KEY, "revoked-key"])
    revoked = {"authorization": "Bearer revoked-key"}
    secret = gateway.http.post(SECRETS, headers=revoked).json()["value"]
    with (
        session(gateway, key=KEY, manual=True) as kept,
        session(gateway, key=secret, manual=True) as ended,
        session(gateway, key=secret) as hasty,
        session(gateway, "/with/chunk_seconds=2/v1/realtime?model=m", key=secret) as endless,
    ):
        kept.append(voice(1))
        endless.update(turn_detection=None)
        endless.append(voice(3.5), size=1 << 20)
        endless.until("delta")
        settings = yaml.safe_load(gateway.config.read_text()) | {"api_keys": [KEY]}
        gateway.config.write_text(yaml.safe_dump(settings))
        gateway.process.send_signal(signal.SIGHUP)
        wait_for(lambda: gateway.http.get("/v1/models", headers=revoked).status_code == 401)
        assert kept.turn(voice(1))["usage"]["seconds"] == 2
        ended.commit(voice(1))
        assert ended.closing_code() == 1008
        assert ended.events[-2]["error"]["code"] == "invalid_api_key"
        hasty.append((quiet(1) + voice(0.6)) * 20, size=1 << 22)
        assert hasty.closing_code() == 1008
        assert kinds(hasty.events).count("failed") == kinds(hasty.events).count("committed") > 0
        assert len(upstream.calls) == 2
        endless.append(voice(20), size=1 << 20)
        assert endless.closing_code() == 1008
        assert endless.events[-2]["usage"]["seconds"] == 3.5
        assert kept.turn(voice(1))["transcript"] == "Hi there."
    assert refusal(gateway, key=secret) == (401, "invalid_api_key")
