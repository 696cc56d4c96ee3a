"""What evaluation harnesses really send works with every provider, through the gateway."""

import openai
import pytest

from tests.support.gateway import http_client
from tests.support.provider_facts import FACTS
from tests.support.providers import PROVIDERS, key_of, reports

QUESTION = {"role": "user", "content": "What is the capital of France?"}
NEMO_SKILLS = {
    "max_tokens": 2048,
    "temperature": 0.0,
    "top_p": 0.95,
    "seed": 0,
    "n": 1,
    "logprobs": False,
    "frequency_penalty": 0.0,
    "presence_penalty": 0.0,
    "stream": False,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "spaces_between_special_tokens": False,
}
HARNESSES = {
    "nemo-skills": NEMO_SKILLS,
    "nemo-skills-sampling": {**NEMO_SKILLS, "temperature": 0.7, "top_k": 20, "stop": ["</s>"]},
    "nemo-skills-literal": {"max_tokens": 9, "extra_body": {"top_k": -1, "min_p": 0.1}},
    "nemo-skills-openai": {
        "max_completion_tokens": 2048,
        "seed": 0,
        "stop": None,
        "stream": False,
        "temperature": 0.0,
        "top_p": 0.95,
        "logprobs": False,
        "prompt_cache_key": "k",
    },
    "lm-eval": {
        "messages": [{**QUESTION, "type": "text"}],
        "max_tokens": 256,
        "temperature": 0,
        "seed": 1234,
        "stop": [],
        "do_sample": False,
    },
    "trinity": {"temperature": 1.0, "max_completion_tokens": 512, "n": 1},
}
MODELS = [*(f"{name}:m" for name in PROVIDERS), "openai:o1", "azure:gpt-5", "nvidia:nemotron-omni"]


def changes_of(reply):
    return [change.strip() for change in reply.headers["x-earpiece-changes"].split(",")]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("harness", HARNESSES)
def test_a_harness_is_answered_and_keeps_its_token_limit(fleet, mocks, harness, model):
    fields = HARNESSES[harness]
    reply = fleet.chat(QUESTION["content"], model=model, **fields)
    assert reply.status_code == 200, reply.text
    (report,) = reports(reply.json()["choices"][0]["message"]["content"])
    assert report["ignored"] == []
    sent = mocks[model.partition(":")[0]].calls[-1].json
    limit = fields.get("max_tokens") or fields["max_completion_tokens"]
    assert limit in (sent.get("max_tokens"), sent.get("max_completion_tokens"))
    changes = reply.headers.get("x-earpiece-changes", "")
    for name in {"seed", "top_p", "top_k"} & fields.keys():
        assert sent.get(name) == fields[name] or f":{name}" in changes, name


@pytest.mark.parametrize("provider", [name for name in PROVIDERS if FACTS[name].fields])
def test_without_the_gateway_the_mock_refuses_or_ignores_those_fields(mocks, provider):
    headers = {"authorization": f"Bearer {key_of(provider)}", "api-key": key_of(provider)}
    body = {"model": "m", "messages": [QUESTION], **NEMO_SKILLS, "logprobs": 0}
    with http_client(mocks[provider].url) as client:
        reply = client.post("/chat/completions", json=body, headers=headers)
    assert reply.status_code == (FACTS[provider].unknown or 200)
    assert "spaces_between_special_tokens" in reply.text


def test_changes_are_in_the_header_and_the_record(fleet):
    reply = fleet.chat(model="mistral:m", earpiece={"run": "changes"}, **NEMO_SKILLS)
    expected = [
        "renamed:seed>random_seed",
        "changed:top_p",
        "dropped:spaces_between_special_tokens",
    ]
    assert changes_of(reply) == expected
    assert fleet.records("changes")[0]["changes"] == expected


@pytest.mark.parametrize(
    "fields", [{"guided_regex": "a+"}, {"top_k": 5, "earpiece": {"strict": True}}]
)
def test_a_refused_field_is_a_400_and_calls_nobody(fleet, mocks, fields):
    before = len(mocks["openai"].calls)
    reply = fleet.chat(model="openai:m", **fields)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, next(iter(fields)))
    assert len(mocks["openai"].calls) == before


def test_odd_field_names_do_not_break_the_header(fleet):
    fields = {f"ü,\r\n{n}" + "x" * 500: 1 for n in range(500)}
    reply = fleet.chat(model="openai:m", **fields)
    assert reply.status_code == 200
    assert len(reply.headers["x-earpiece-changes"]) < 4000


def test_a_provider_from_the_settings_file_works(serve, mocks):
    change = {"deny": ["temperature"]}
    gateway = serve(
        providers={"acme": {"extends": "mistral", "routes": {"chat": change}}},
        upstreams={"a": {"provider": "acme", "base_url": mocks["mistral"].url}},
    )
    key = {"authorization": f"Bearer {key_of('mistral')}"}
    reply = gateway.chat(headers=key, seed=1, temperature=0.5)
    assert reply.status_code == 200, reply.text
    assert changes_of(reply) == [
        "renamed:seed>random_seed",
        "dropped:temperature",
    ]


def test_each_providers_error_body_becomes_the_sdks_error(serve, mocks):
    upstreams = {
        name: {"provider": name, "base_url": mock.url, "api_key": "a-wrong-key"}
        for name, mock in mocks.items()
    }
    with serve(upstreams=upstreams, default_upstream="vllm").sdk() as client:
        for name in PROVIDERS:
            with pytest.raises(openai.AuthenticationError) as caught:
                client.chat.completions.create(model=f"{name}:m", messages=[QUESTION])
            assert caught.value.body.keys() == {"message", "type", "param", "code"}
            words = "Unauthorized" if name in ("vllm", "nim") else "Incorrect API key provided."
            assert words in caught.value.body["message"], name
