"""The fields that the gateway measures itself."""

TIMINGS = ("latency_s", "ttft_s")
USAGE = ("prompt_tokens", "completion_tokens", "total_tokens", "audio_seconds")
MEASURES = (*TIMINGS, *USAGE, "chunks")
BUILT_IN_FIELDS = (*MEASURES, "wer")
