"""What each provider takes and refuses, by its documents and bug reports.

This is written apart from the product's own data on purpose: a mistake there must not be
repeated here. Where a limit is unconfirmed, the stricter reading is taken.
"""

from dataclasses import dataclass, field, replace

MB = 1_000_000


def names(text):
    return frozenset(text.split())


def usual_error(status, text):
    error = {"message": text, "type": "invalid_request_error", "param": None, "code": None}
    return {"error": error}


def numbered_error(status, text):
    return {"error": {"message": text, "type": "BadRequestError", "param": None, "code": status}}


def vllm_error(status, text):
    special = {401: {"error": "Unauthorized"}, 404: {"detail": "Not Found"}}
    return special.get(status) or numbered_error(status, text)


def flat_error(status, text):
    return {"object": "error", **numbered_error(status, text)["error"]}


def gemini_error(status, text):
    return [{"error": {"code": status, "message": text, "status": "INVALID_ARGUMENT"}}]


def nvidia_error(status, text):
    return {"type": "about:blank", "title": "Bad Request", "status": status, "detail": text}


def mistral_error(status, text):
    detail = {"detail": [{"type": "extra_forbidden", "loc": ["body"], "msg": text}]}
    return {"object": "error", "message": detail if status == 422 else text, "code": None}


def openrouter_error(status, text):
    return {"error": {"code": status, "message": text, "metadata": {}}}


@dataclass(frozen=True)
class Uploads:
    fields: frozenset | None  # None: any
    formats: frozenset
    answers: frozenset = frozenset({"json", "verbose_json"})
    max_bytes: float = float("inf")
    max_form_bytes: float = float("inf")
    as_json: bool = False
    translates: bool = False
    events: str | None = None  # whose events it streams: openai, vllm or mistral
    refuses: dict = field(default_factory=dict)  # the error's text: a test of fields and seconds


@dataclass(frozen=True)
class Facts:
    """Shapes: A bare base64, B a data URI in `data`, C a plain string, D `audio_url`,
    E a data URL under `audio_url` in a part of type `input_audio`.
    """

    fields: frozenset | None  # of chat, besides model and messages; None: any
    shapes: str = "A"
    formats: frozenset = frozenset({"wav", "mp3"})
    unknown: int | None = None  # the status for an unknown field; None: it is ignored
    error: object = usual_error
    key_header: str = "authorization"
    message_keys: dict | None = None  # by role; None: any
    window: float = float("inf")  # the seconds of a clip that are heard
    max_bytes: float = float("inf")
    max_seconds: float = float("inf")  # a longer clip is refused
    max_clips: float = float("inf")
    uploads: Uploads | None = None
    responses_shape: str | None = None  # of audio on /responses; None: it takes none there
    speech: frozenset | None = None  # its fields besides model and input; None: no such route
    speech_formats: frozenset = frozenset({"mp3", "opus", "aac", "flac", "wav", "pcm"})
    voice_as_text: bool = False
    refuses: dict = field(default_factory=dict)  # the error's text: a test of the body


def is_reasoning(body):
    effort = body.get("reasoning_effort") or (body.get("reasoning") or {}).get("effort")
    default = "none" if body["model"] in ("gpt-5.1", "gpt-5.2", "gpt-5.4") else "medium"
    is_able = body["model"].startswith(("o1", "o3", "o4", "gpt-5", "gpt-6"))
    return is_able and (effort or default) != "none"


_NOT_FOR_REASONING = names(
    "top_p presence_penalty frequency_penalty logprobs top_logprobs logit_bias max_tokens"
)
_OPENAI_FIELDS = names("""audio frequency_penalty function_call functions logit_bias logprobs
    max_completion_tokens max_tokens metadata modalities moderation n parallel_tool_calls prediction
    presence_penalty prompt_cache_key prompt_cache_options prompt_cache_retention reasoning_effort
    response_format safety_identifier seed service_tier stop store stream stream_options temperature
    tool_choice tools top_logprobs top_p user verbosity web_search_options""")
_OPENAI_UPLOADS = Uploads(
    names("""chunking_strategy include keywords known_speaker_names known_speaker_references
        language languages prompt response_format stream temperature timestamp_granularities"""),
    formats=names("flac mp3 m4a ogg wav webm"),
    answers=names("json text verbose_json diarized_json srt vtt"),
    max_form_bytes=26_214_400,
    translates=True,
    events="openai",
    refuses={
        "chunking_strategy is required for diarization models": lambda f, seconds: (
            "diarize" in f["model"] and seconds > 30 and "chunking_strategy" not in f
        ),
        "timestamp_granularities needs verbose_json": lambda f, _: (
            "timestamp_granularities" in f and f.get("response_format") != "verbose_json"
        ),
    },
)
_OPENAI_SPEECH = names("instructions response_format speed stream_format voice")
_OPENAI = Facts(
    _OPENAI_FIELDS,
    unknown=400,
    message_keys={
        "user": names("name"),
        "assistant": names("audio function_call name refusal tool_calls"),
        "tool": names("tool_call_id"),
    },
    uploads=_OPENAI_UPLOADS,
    responses_shape="E",
    speech=_OPENAI_SPEECH,
    refuses={
        "Unsupported parameter with this model": lambda b: (
            is_reasoning(b) and (_NOT_FOR_REASONING & b.keys() or b.get("temperature", 1) != 1)
        ),
        "'stop' has too many items": lambda b: isinstance(b.get("stop"), list) and b["stop"][4:],
        "'stream_options' needs 'stream'": lambda b: (
            b.get("stream_options") and not b.get("stream")
        ),
        "'top_logprobs' needs 'logprobs'": lambda b: (
            b.get("top_logprobs") is not None and not b.get("logprobs")
        ),
    },
)
_VLLM = Facts(
    None,
    shapes="AD",
    formats=names("wav mp3 flac ogg webm m4a"),
    error=vllm_error,
    window=30,
    max_bytes=25 * 2**20,
    max_seconds=600,
    uploads=Uploads(
        None,
        names("wav mp3 flac ogg webm m4a aac"),
        max_bytes=25 * 2**20,
        translates=True,
        events="vllm",
        refuses={
            "Currently do not support verbose_json for this model": lambda f, _: (
                f.get("response_format") == "verbose_json" and f["model"] not in ("m", "whisper")
            ),
            "verbose_json format doesn't support streaming case": lambda f, _: (
                f.get("response_format") == "verbose_json" and f.get("stream") == "true"
            ),
        },
    ),
    speech=_OPENAI_SPEECH | names("language stream task_type"),
)
_WAV_UPLOADS = Uploads(names("language response_format"), names("wav"), answers=names("json"))
_ONE_CHOICE = {"'n' must be 1": lambda b: b.get("n") not in (None, 1)}

FACTS = {
    "vllm": _VLLM,
    "nim": replace(_VLLM, shapes="D"),
    "sglang": Facts(
        names("""frequency_penalty logit_bias logprobs max_completion_tokens max_tokens n
            parallel_tool_calls presence_penalty reasoning reasoning_effort response_format seed
            stop stream stream_options temperature tool_choice tools top_logprobs top_p user
            cache_salt chat_template_kwargs continue_final_message custom_logit_processor
            custom_params ebnf ignore_eos input_ids lora_path min_p min_tokens mm_processor_kwargs
            no_stop_trim priority regex repetition_penalty return_prompt_token_ids return_token_ids
            rid separate_reasoning skip_special_tokens stop_regex stop_token_ids stream_reasoning
            top_k use_audio_in_video"""),
        shapes="D",
        error=flat_error,
        window=30,
        refuses={"top_k must be -1 (disable) or at least 1": lambda b: b.get("top_k") == 0},
        uploads=Uploads(
            names("language response_format stream temperature timestamp_granularities"),
            names("wav"),
            events="vllm",
        ),
    ),
    "llamacpp": Facts(
        _OPENAI_FIELDS
        | names("""cache_prompt chat_template_kwargs ignore_eos min_p mirostat reasoning_format
            repeat_penalty samplers top_k"""),
        error=numbered_error,
        window=30,
        uploads=Uploads(
            names("language max_tokens prompt response_format stream temperature"),
            names("wav mp3"),
            answers=names("json"),
            events="openai",
        ),
    ),
    "ollama": Facts(
        names("""frequency_penalty keep_alive logprobs max_tokens presence_penalty reasoning
            reasoning_effort response_format seed stop stream stream_options temperature tools
            top_logprobs top_p"""),
        formats=names("wav"),
        window=30,
        uploads=_WAV_UPLOADS,
    ),
    "openai": _OPENAI,
    "azure": replace(
        _OPENAI,
        key_header="api-key",
        max_bytes=20 * MB,
        responses_shape=None,
        uploads=replace(_OPENAI_UPLOADS, max_bytes=25 * MB),
    ),
    "openai-compatible": replace(_OPENAI, window=30, responses_shape=None, refuses={}),
    "gemini": Facts(
        names("""max_completion_tokens max_tokens n presence_penalty reasoning_effort stop stream
            response_format stream_options temperature tool_choice tools top_p modalities audio
            extra_body"""),
        unknown=400,
        error=gemini_error,
        max_bytes=75 * MB,
        refuses={
            "Value is not a string: null": lambda b: any(
                None in part.values() for part in (b, *b["messages"])
            ),
            "Unknown name in extra_body": lambda b: b.get("extra_body", {}).keys() - {"google"},
        },
    ),
    "nvidia": Facts(
        names("""max_tokens stream temperature top_p frequency_penalty presence_penalty seed stop
            max_completion_tokens parallel_tool_calls response_format tool_choice tools logprobs
            top_logprobs chat_template_kwargs reasoning_effort reasoning_budget nvext
            stream_options"""),
        formats=names("wav"),
        unknown=422,
        error=nvidia_error,
        window=30,
        refuses={
            "This model takes no penalties": lambda b: (
                "nemotron" in b["model"] and b.keys() & {"frequency_penalty", "presence_penalty"}
            )
        },
    ),
    "mistral": Facts(
        names("""frequency_penalty guardrails logprobs max_tokens metadata min_tokens n prediction
            parallel_tool_calls presence_penalty prompt_cache_key prompt_logprobs prompt_mode
            random_seed reasoning_effort repetition_penalty response_format safe_prompt service_tier
            stop stream temperature tool_choice tools top_k top_logprobs top_p top_prompt_logprobs
            watermarking"""),
        shapes="C",
        unknown=422,
        error=mistral_error,
        message_keys={
            "user": names(""),
            "assistant": names("prefix tool_calls"),
            "tool": names("name tool_call_id"),
        },
        uploads=Uploads(
            names("""context_bias diarize language speaker_references stream temperature
                timestamp_granularities"""),
            names("wav mp3"),
            events="mistral",
            refuses={
                "timestamp_granularities is not compatible with language": lambda f, _: (
                    f.keys() >= {"language", "timestamp_granularities"}
                )
            },
        ),
        speech=names(
            "expressiveness language ref_audio response_format stream voice_id voice_locale"
        ),
        speech_formats=names("pcm wav mp3 flac opus"),
        voice_as_text=True,
        refuses={
            "top_p must be 1 when using greedy sampling.": lambda b: (
                b.get("temperature") == 0 and b.get("top_p", 1) != 1
            )
        },
    ),
    "openrouter": Facts(
        names("""cache_control debug deferred_tools frequency_penalty image_config logit_bias
            logprobs max_completion_tokens max_tokens metadata min_p modalities models plugins
            parallel_tool_calls prediction presence_penalty prompt_cache_key prompt_cache_options
            provider reasoning reasoning_effort repetition_penalty response_format seed service_tier
            session_id stop stop_server_tools_when stream stream_options temperature tool_choice
            tools top_a top_k top_logprobs top_p trace user"""),
        formats=names("wav mp3 flac m4a ogg aiff aac"),
        error=openrouter_error,
        uploads=Uploads(
            names("""diarize keyterms language prompt provider response_format session_id
                temperature timestamp_granularities trace user"""),
            names("wav mp3 flac m4a ogg webm aac"),
            as_json=True,
        ),
        responses_shape="A",
        speech=_OPENAI_SPEECH | names("provider"),
    ),
    "dashscope": Facts(
        names("""enable_search enable_thinking logprobs max_tokens n parallel_tool_calls seed stop
            presence_penalty repetition_penalty response_format search_options stream stream_options
            temperature thinking_budget tool_choice tools top_k top_logprobs top_p audio
            modalities asr_options"""),
        shapes="B",
        formats=names("wav mp3 aac amr m4a ogg"),
        max_bytes=7.5 * MB,
        max_clips=1,
        refuses={
            "This model only supports stream mode": lambda b: (
                "omni" in b["model"] and not b.get("stream")
            ),
            "The dedicated task `asr` does not support this input": lambda b: (
                "asr" in b["model"] and len(b["messages"][-1]["content"]) > 1
            ),
        },
    ),
    "together": Facts(
        names("""chat_template_kwargs compliance context_length_exceeded_behavior echo logit_bias
            frequency_penalty function_call logprobs max_tokens min_p n presence_penalty reasoning
            reasoning_effort repetition_penalty response_format safety_model seed stop stream
            temperature tool_choice tools top_k top_p"""),
        shapes="AD",
        formats=names("wav"),
        uploads=Uploads(
            names("""diarize language max_speakers min_speakers prompt response_format temperature
                timestamp_granularities"""),
            names("wav mp3 m4a webm flac ogg aac"),
            max_bytes=80 * MB,
            translates=True,
        ),
        speech=names("language response_encoding response_format sample_rate stream voice"),
        speech_formats=names("mp3 wav raw"),
        voice_as_text=True,
        refuses={"logprobs must be a count": lambda b: isinstance(b.get("logprobs"), bool)},
    ),
    "fireworks": Facts(
        names("""context_length_exceeded_behavior echo echo_last frequency_penalty function_call
            functions ignore_eos logit_bias logprobs max_completion_tokens max_tokens metadata min_p
            mirostat_lr mirostat_target n parallel_tool_calls perf_metrics_in_response prediction
            presence_penalty prompt_cache_isolation_key prompt_cache_key prompt_truncate_len
            raw_output reasoning_effort reasoning_history repetition_penalty response_format
            return_token_ids safe_tokenization seed service_tier speculation stop stream temperature
            thinking tool_choice tools top_k top_logprobs top_p typical_p user"""),
        shapes="D",
        formats=names("wav ogg"),
        unknown=400,
        max_bytes=10 * MB,
        message_keys={
            "user": names(""),
            "assistant": names("reasoning_content tool_calls"),
            "tool": names("tool_call_id"),
        },
        refuses={
            "top_k must be 0 to 100": lambda b: not 0 <= (b.get("top_k") or 0) <= 100,
            "top_logprobs must be at most 5": lambda b: (b.get("top_logprobs") or 0) > 5,
        },
    ),
    "groq": Facts(
        names("""citation_options compound_custom disable_tool_validation documents exclude_domains
            function_call functions include_domains include_reasoning max_completion_tokens
            max_tokens n parallel_tool_calls reasoning_effort reasoning_format response_format
            search_settings seed service_tier stop stream temperature tool_choice tools top_p
            user"""),
        shapes="",
        unknown=400,
        message_keys={
            "user": names(""),
            "assistant": names("function_call reasoning tool_calls"),
            "tool": names("tool_call_id"),
        },
        uploads=replace(
            _OPENAI_UPLOADS,
            fields=names("language prompt response_format temperature timestamp_granularities"),
            max_bytes=25 * MB,
            answers=names("json text verbose_json"),
            events=None,
        ),
        speech=names("response_format sample_rate speed voice"),
        speech_formats=names("flac mp3 mulaw ogg wav"),
        voice_as_text=True,
        refuses=_ONE_CHOICE,
    ),
    "anthropic": Facts(
        names("""max_completion_tokens max_tokens n parallel_tool_calls stop stream stream_options
            temperature thinking tools top_p tool_choice"""),
        shapes="",
        refuses=_ONE_CHOICE,
    ),
}
