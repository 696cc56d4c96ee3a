import pytest

from earpiece.errors import UpstreamError
from earpiece.wire.reply.refusals import is_refusal


def upstream_error(message, status=400):
    error = UpstreamError(message)
    error.status = status
    return error


@pytest.mark.parametrize(
    "message",
    [
        "Budget has been exceeded! Current cost: 10.1, Max budget: 10",
        "You have reached your monthly spending limit.",
        "Audio seconds per hour exceeded",
        "Access denied, please make sure your account is in good standing.",
        "No models loaded. Please load a model",
        "No healthy deployments for this request",
        "Model is currently loading",
        "The model `voxtral` is not ready yet",
        "Failed to load model",
        "Service temporarily unavailable",
        "The server is overloaded",
        "Something went wrong. Please try again later.",
        "Audio processing timed out: exceeded 60 s",
        "CUDA out of memory",
        "Invalid audio file",
        "Failed to decode audio",
    ],
)
def test_an_outage_or_a_bad_request_is_no_mark_against_the_model(message):
    assert not is_refusal(upstream_error(message))


@pytest.mark.parametrize(
    "message",
    [
        "",
        "Bad request",
        "Unsupported audio duration",
        "Audio input is not available for this model",
        "Invalid audio file: duration exceeds the limit of 30 s",
        "Invalid audio: must be at most 30 seconds",
        "Could not decode: exceeded the maximum audio length",
        "The file is too large. Shorten it and try again.",
        "Blocked by our content filter. Please try again later.",
    ],
)
def test_a_limit_a_filter_or_a_plain_400_is_a_refusal(message):
    assert is_refusal(upstream_error(message))


def test_a_server_error_is_a_refusal_only_if_it_names_a_limit_of_the_model():
    too_long = "The decoder prompt (length 9000) is longer than the maximum model length of 4096"
    assert is_refusal(upstream_error(too_long, 500))
    assert not is_refusal(upstream_error("Request duration exceeded", 500))
