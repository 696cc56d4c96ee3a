"""Tells a sample that was refused, which counts as wrong, from one that could not be run."""

import re

from earpiece.errors import GatewayError, UpstreamError

_STATUSES = (400, 413, 422)
# The gateway refuses a clip that is past the model's own limits on the model's behalf.
_DECLINED = re.compile(
    r"audio.too.long|transcript_cut_off|context.(?:length|window)|content.(?:filter|policy|management)"
    r"|data.?inspection.?failed|prohibited.content|input was flagged"
)
# Some providers answer these with 400 or 413 too. None of them says anything about the model.
_NOT_RUN = re.compile(
    r"api.?key|authenticat|unauthori[sz]ed|location is not supported"
    r"|quota|rate.?limit|billing|credit balance|insufficient.(?:credit|balance|fund)|arrearage"
    r"|model.?not.?found|(?:unknown|invalid|no such|not a valid).model|decommissioned"
    r"|\bmodel\b[^\n]{0,120}(?:not exist|not found)"
    r"|(?:unsupported|unknown).parameter|unrecognized request argument"
    r"|corrupt|damaged|(?:not|n't|failed to|unable to) (?:be )?decode|invalid.audio\b"
    r"|valid media file|invalid or unsupported audio|format not recogni[sz]ed"
)


def is_refusal(error: GatewayError) -> bool:
    """Did the model or its server decline this very sample, as too long or filtered, say?"""
    if not isinstance(error, UpstreamError):
        return bool(_DECLINED.search(str(error.code)))
    said = f"{error.code}\n{error.type}\n{error.message}".lower()
    if error.status in (401, 402, 404, 408, 429):
        return False
    return bool(_DECLINED.search(said)) or (error.status in _STATUSES and not _NOT_RUN.search(said))
