"""The built-in entries, users' own, and which provider a URL belongs to."""

import pytest

from earpiece.errors import UsageError
from earpiece.providers.catalog import guess_provider, load_providers
from earpiece.providers.parameters import adapt
from tests.support.provider_facts import FACTS

PROVIDERS = load_providers({})
SELF_HOSTED = {"vllm", "sglang", "nim", "llamacpp", "ollama"}
MOCK = "http://127.0.0.1:9/v1"


def chat(name, model="m", url=MOCK, user=None):
    return load_providers(user or {})[name].rules("chat", model, url)


def test_every_provider_is_there_with_its_sources():
    assert PROVIDERS.keys() == FACTS.keys()
    assert {name for name, p in PROVIDERS.items() if p.self_hosted} == SELF_HOSTED
    assert all(provider.sources for provider in PROVIDERS.values())


@pytest.mark.parametrize("name", FACTS)
def test_the_default_window_is_30_s_where_the_model_is_unknown(name):
    audio = chat(name).audio
    assert (audio is None) == (name in ("anthropic", "groq"))
    short = name in {*SELF_HOSTED, "nvidia", "openai-compatible"}
    assert (audio is not None and audio.chunk_seconds == 30) == short


@pytest.mark.parametrize("name", FACTS)
def test_audio_is_taken_on_upload_routes_and_on_responses_where_the_provider_takes_it(name):
    transcriptions = PROVIDERS[name].rules("transcriptions", "m", MOCK)
    assert bool(transcriptions and transcriptions.audio) == bool(FACTS[name].uploads)
    responses = PROVIDERS[name].rules("responses", "m", MOCK)
    assert bool(responses and responses.audio) == bool(FACTS[name].responses_shape)


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://api.openai.com/v1", "openai"),
        ("https://API.OpenAI.com.:443", "openai"),
        ("https://lab.openai.azure.com/openai/deployments/x?api-version=1", "azure"),
        ("https://generativelanguage.googleapis.com/v1beta/openai/", "gemini"),
        ("https://inference-api.nvidia.com", "nvidia"),
        ("https://api.eu.mistral.ai/v1", "mistral"),
        ("https://w.cn-beijing.maas.aliyuncs.com/compatible-mode/v1", "dashscope"),
        ("https://api.together.xyz/v1", "together"),
        ("http://127.0.0.1:11434/v1", "vllm"),
        ("http://localhost:30000", "vllm"),
        ("http://[::1]:8000", "vllm"),
        ("http://0.0.0.0:8000", "vllm"),
        ("http://10.1.2.3:8000", "vllm"),
        ("http://172.20.0.5", "vllm"),
        ("http://192.168.1.9", "vllm"),
        ("http://100.64.0.7", "vllm"),
        ("http://[fd00::1]", "vllm"),
        ("http://vllm:8000", "vllm"),
        ("http://my_model:8000", "vllm"),
        ("http://vllm.eval.svc:8000", "vllm"),
        ("http://vllm.eval.svc.cluster.local", "vllm"),
        ("http://host.docker.internal:8000", "vllm"),
        ("http://172.32.0.5", "openai-compatible"),
        ("https://llm.example.com/v1", "openai-compatible"),
        ("https://localhost.evil.example", "openai-compatible"),
        ("https://api.openai.com.evil.example/v1", "openai-compatible"),
        ("https://api.openai.com@evil.example/v1", "openai-compatible"),
        ("https://evilopenai.azure.com", "openai-compatible"),
        ("not a url", "openai-compatible"),
        ("http://[", "openai-compatible"),
    ],
)
def test_guess(url, name):
    assert guess_provider(PROVIDERS, url).name == name


@pytest.mark.parametrize("name", [name for name, p in PROVIDERS.items() if p.key_variables])
def test_a_hosted_provider_owns_its_usual_url_and_no_other(name):
    provider = PROVIDERS[name]
    url = provider.base_url or "https://lab.openai.azure.com/openai/v1"
    host = url.split("/")[2]
    assert provider.owns(url)
    assert guess_provider(PROVIDERS, url) is provider
    assert provider.api_base(url) == provider.api_base(f"https://{host}/") == url
    for other in (
        f"http://{host}/v1",
        f"https://{host}.evil.example/v1",
        f"https://{host}@evil.example/v1",
        f"https://{host}:x@evil.example/v1",
        f"https://user@{host}/v1",
        f"https://evil.example\\@{host}/v1",
        f"https://evil.example\\.{host}/v1",
        f"https://evil.example%2f.{host}/v1",
        f"https://evil.example/{host}",
        f"https://evil.example#.{host}",
        f"https://evil.example?.{host}",
        MOCK,
    ):
        assert not provider.owns(other), other


def test_key_variables_are_in_the_order_that_they_are_tried():
    assert PROVIDERS["gemini"].key_variables == ("GEMINI_API_KEY", "GOOGLE_API_KEY")
    assert PROVIDERS["nvidia"].key_variables == ("NV_INFERENCE_API_KEY", "NVIDIA_API_KEY")
    assert not any(PROVIDERS[name].key_variables for name in (*SELF_HOSTED, "openai-compatible"))


AZURE = "https://lab.openai.azure.com"


@pytest.mark.parametrize(
    ("name", "url", "base"),
    [
        ("vllm", "http://gpu:8000", "http://gpu:8000/v1"),
        ("vllm", "http://gpu:8000/v1/", "http://gpu:8000/v1"),
        ("vllm", "http://gpu:8000/v1/chat/completions", "http://gpu:8000/v1"),
        ("vllm", "http://proxy/team-a/", "http://proxy/team-a/v1"),
        ("vllm", "http://proxy/v100-pool", "http://proxy/v100-pool/v1"),
        ("openai-compatible", "https://x.example/api/v4", "https://x.example/api/v4"),
        ("openai-compatible", "https://x.example/v1/openai", "https://x.example/v1/openai"),
        ("groq", "https://api.groq.com/openai", "https://api.groq.com/openai/v1"),
        ("groq", "https://api.groq.com/v1", "https://api.groq.com/openai/v1"),
        ("gemini", "http://127.0.0.1:9", MOCK),
        ("gemini", PROVIDERS["gemini"].base_url + "/v1", PROVIDERS["gemini"].base_url),
        ("azure", f"{AZURE}/openai/", f"{AZURE}/openai/v1"),
        (
            "azure",
            f"{AZURE}/openai/deployments/d/?api-version=2025-04-01",
            f"{AZURE}/openai/deployments/d?api-version=2025-04-01",
        ),
    ],
)
def test_api_base(name, url, base):
    assert PROVIDERS[name].api_base(url) == base


def test_azure_takes_a_key_in_its_header_and_a_token_as_bearer():
    assert PROVIDERS["openai"].auth_headers("k") == {"authorization": "Bearer k"}
    assert PROVIDERS["azure"].auth_headers("k") == {"api-key": "k"}
    assert PROVIDERS["azure"].auth_headers("eyJa.b.c") == {"authorization": "Bearer eyJa.b.c"}


@pytest.mark.parametrize(
    ("url", "model", "shape"),
    [
        ("https://integrate.api.nvidia.com/v1", "nvidia/nemotron-3-nano-omni", "audio_url"),
        ("https://inference-api.nvidia.com/v1", "nvidia/nemotron-3-nano-omni", "input_audio"),
        ("https://inference-api.nvidia.com/v1", "gcp/google/gemini-2.5-flash", "input_audio"),
        (MOCK, "nvidia/Nemotron-3-Nano-Omni", "audio_url"),
        (MOCK, "gcp/google/gemini-2.5-flash", "input_audio"),
    ],
)
def test_nvidia_has_two_shapes(url, model, shape):
    assert chat("nvidia", model, url).audio.shape == shape


def test_rules_differ_by_model():
    flash, turbo = (
        chat("dashscope", "qwen3-omni-flash"),
        chat("dashscope", "qwen-omni-turbo-latest"),
    )
    assert (flash.audio.chunk_seconds, turbo.audio.chunk_seconds) == (1200, 180)
    assert flash.stream_only
    assert not chat("dashscope", "qwen-plus").stream_only
    for model in ("o1", "o3-mini", "o4-mini-2025-04-16", "gpt-5", "gpt-5-mini", "gpt-5-codex"):
        assert not chat("azure", model).allows("temperature"), model
    for model in ("gpt-4o", "gpt-audio", "gpt-5-chat-latest", "omni-moderation"):
        assert chat("openai", model).allows("temperature"), model
    rules = PROVIDERS["openai"].rules
    assert "srt" in rules("transcriptions", "whisper-1", MOCK).response_formats
    assert rules("transcriptions", "gpt-transcribe", MOCK).response_formats == {"json"}
    assert "text" not in PROVIDERS["vllm"].rules("transcriptions", "m", MOCK).response_formats


@pytest.mark.parametrize("name", FACTS)
def test_stream_usage_is_asked_only_of_those_that_take_it(name):
    known, rules = FACTS[name].fields, chat(name)
    is_asked = rules.route.reply.ask_for_usage({"stream": True}, rules)
    assert is_asked == (known is None or "stream_options" in known)


def test_a_user_adds_a_provider():
    entry = {
        "extends": "mistral",
        "base_url": "https://llm.acme.example/api",
        "key_variables": ["ACME_KEY"],
        "routes": {
            "chat": {"allow": ["seed"], "cases": [{"models": "text-*", "audio": False}]},
            "transcriptions": False,
            "responses": True,
        },
    }
    providers = load_providers({"acme": entry})
    acme = guess_provider(providers, "https://llm.acme.example")
    assert acme.owns(acme.base_url)
    assert acme.api_base("https://llm.acme.example") == "https://llm.acme.example/api/v1"
    assert acme.rules("chat", "m", MOCK).audio.shape == "input_audio_string"
    assert acme.rules("chat", "text-1", MOCK).audio is None
    assert acme.rules("transcriptions", "m", MOCK) is None
    assert acme.rules("responses", "m", MOCK).allows("instructions")
    assert adapt({"seed": 1}, acme.rules("chat", "m", MOCK), strict=True) == ({"seed": 1}, [])
    assert not providers["mistral"].rules("chat", "m", MOCK).allows("seed")


def test_extending_a_provider_does_not_hand_down_its_key_or_hosts():
    entry = {"extends": "openai", "base_url": "https://llm.acme.example", "base_path": "/"}
    acme = load_providers({"acme": entry})["acme"]
    assert acme.key_variables == ()
    assert not acme.owns("https://api.openai.com/v1")
    assert acme.api_base(acme.base_url) == "https://llm.acme.example"


def test_a_provider_on_loopback_does_not_claim_every_local_server():
    providers = load_providers({"mine": {"extends": "ollama", "base_url": "http://localhost:1"}})
    assert guess_provider(providers, "http://localhost:8000").name == "vllm"


def test_a_user_adjusts_a_provider_and_keeps_the_rest():
    change = {"allow": ["temperature"], "audio": {"max_bytes": 1000}}
    user = {"openai": {"base_url": "https://proxy.example/v1", "routes": {"chat": change}}}
    rules = chat("openai", "o3", user=user)
    assert rules.allows("temperature")
    assert not rules.allows("top_p")
    assert (rules.audio.max_bytes, rules.audio.formats) == (1000, {"wav", "mp3"})
    assert not load_providers(user)["openai"].owns("https://proxy.example/v1")
    assert chat("openai").audio.max_bytes is None


@pytest.mark.parametrize(
    ("user", "words"),
    [
        ({"gemni": {"base_url": "https://x.example"}}, "providers.gemni: .*mean 'gemini'"),
        ({"a": {"extends": "vlm"}}, "providers.a.extends: .*mean 'vllm'"),
        ({"a": {"extends": "b"}, "b": {"extends": "a"}}, "circle: a > b > a"),
        ({"vllm": {"extends": "openai"}}, "'vllm' is built in"),
        ({"vllm": {"host": []}}, "providers.vllm.host: .*mean 'hosts'"),
        ({"vllm": {"routes": {"chats": {}}}}, "providers.vllm.routes.chats: .*mean 'chat'"),
        (
            {"vllm": {"routes": {"chat": {"cases": [{"audio": {"format": []}}]}}}},
            "routes.chat.cases.0.audio.format: .*mean 'formats'",
        ),
        (
            {"vllm": {"routes": {"chat": {"values": {"n": {"maxx": 1}}}}}},
            "routes.chat.values.n.maxx: .*mean 'max'",
        ),
        ({"vllm": {"routes": {"chat": {"audio": {"formats": ["mp3"]}}}}}, "must include wav"),
        ({"vllm": {"routes": {"chat": {"audio": {"shape": "url"}}}}}, "shape: .*'audio_url'"),
        ({"vllm": {"hosts": ["https://x.example"]}}, "hosts: .*no scheme"),
        ({"vllm": {"hosts": ["*"]}}, "hosts: .*host name"),
        ({"vllm": {"base_url": "x.example/v1"}}, "base_url: must be an http"),
    ],
)
def test_a_bad_entry_is_named_with_its_fix(user, words):
    with pytest.raises(UsageError, match=words):
        load_providers(user)
