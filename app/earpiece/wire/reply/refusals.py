"""Tells a sample that was refused, which counts as wrong, from one that could not be run."""

import re

from earpiece.errors import GatewayError, UpstreamError

_REFUSING_STATUSES = (400, 413, 422)
_NOT_RUN_STATUSES = (401, 402, 404, 408, 429)

# Providers share no codes for these, and answer 400 for all of them, so their words must be read.
# The gateway's own codes are here too: it refuses a clip on the model's behalf.
_DECLINED = re.compile(
    r"audio.too.long|transcript_cut_off|context.(?:length|window)"
    r"|content.(?:filter|policy|management)"
    r"|data.?inspection.?failed|prohibited.content|input was flagged"
)
_ACCOUNT = (
    r"api.?key|authenticat|unauthori[sz]ed|credential|(?:key|token) (?:has |is )?expired"
    r"|\baccount\b"
    r"|(?:location|region|country) is not supported|quota|rate.?limit|too many requests|throttl"
    r"|(?:per|this) (?:min|hour|day|month)|(?:daily|monthly|usage|spend\w*|concurren\w+).limit"
    r"|budget(?!_tokens)(?<!thinking.budget)|billing|payment|subscription|\bcredits?\b|balance\b"
    r"|insufficient.(?:credit|fund)|arrearage|余额|欠费|额度"
)
_SERVER = (
    r"temporar|overload|\bbusy\b|(?:at|over|no|insufficient) capacity|maintenance|timed?.?out"
    r"|(?:service|server|model|backend|upstream|engine|endpoint|deployment|worker|provider)"
    r"[^\n]{0,80}(?:unavailable|not.(?:currently |yet )?(?:available|ready|running|loaded)"
    r"|\b(?:un|re)?load(?:ing|ed)\b|starting|initiali[sz]ing|warming|sleeping|paused|offline"
    r"|\bdown\b|crashed|unreachable)|\bload(?:ing)?.(?:the )?model|internal.(?:server.)?error"
    r"|no (?:\w+ )?(?:model|deployment|endpoint|worker|slot|upstream)s?\b|out of memory|bad gateway"
    r"|connection.(?:error|refused|reset)|(?:try again|retry) (?:later|in|after|shortly)|繁忙"
)
_MODEL_NAME = (
    r"model.?not.?found|(?:unknown|invalid|no such|not a valid).model|decommissioned"
    r"|\bmodel\b[^\n]{0,120}(?:not exist|not found)"
)
_OUTAGE = re.compile(f"{_ACCOUNT}|{_SERVER}|{_MODEL_NAME}")
_SAMPLE = r"(?:audio|clip|recording|file|input|prompt)"
_PAST_A_LIMIT = re.compile(
    rf"{_SAMPLE}[^\n]{{0,80}}(?:exceed|too (?:long|short|large|big)|(?:long|short|larg)er than"
    rf"|at (?:most|least) \d|(?:less|more) than \d)"
    rf"|(?:exceed|max)[^\n]{{0,40}}{_SAMPLE}.(?:dur|len|size)"
)
_BAD_REQUEST = re.compile(
    r"(?:unsupported|unknown).parameter|unrecognized request argument"
    r"|corrupt|damaged|(?:not|n't|failed to|unable to) (?:be )?decode|invalid.audio\b"
    r"|valid media file|invalid or unsupported audio|format not recogni[sz]ed"
)
# The first that matches decides, so "Invalid audio: too long" is a refusal, and no damaged file.
_SIGNS = ((_DECLINED, True), (_OUTAGE, False), (_PAST_A_LIMIT, True), (_BAD_REQUEST, False))


def is_refusal(error: GatewayError) -> bool:
    """Did the model or its server decline this very sample, as too long or filtered, say?"""
    if not isinstance(error, UpstreamError):
        return bool(_DECLINED.search(str(error.code)))
    if error.status in _NOT_RUN_STATUSES:
        return False
    said = f"{error.code}\n{error.type}\n{error.message}".lower()
    verdicts = (is_refused for sign, is_refused in _SIGNS if sign.search(said))
    return next(verdicts, error.status in _REFUSING_STATUSES)
