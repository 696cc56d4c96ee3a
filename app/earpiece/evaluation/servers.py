"""Asks the gateway where each model is and what it takes, before any sample is sent."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

import xxhash

from earpiece.audio.formats.headers import RATE, wav_header
from earpiece.errors import UsageError
from earpiece.evaluation.answers import Body, Failed, Rejected
from earpiece.evaluation.clips import audio_part
from earpiece.evaluation.gateway import GatewayClient
from earpiece.evaluation.plan import Backend, RunPlan, Server
from earpiece.evaluation.sender import Connection
from earpiece.evaluation.tasks import DEFAULT_PROMPT
from earpiece.wire.body import Json, as_dict

_TONE = (b"\x00\x10" * 20 + b"\x00\xf0" * 20) * (RATE // 40)  # one second
_TEXT = {"type": "text", "text": DEFAULT_PROMPT}
_CLIP = audio_part(wav_header(len(_TONE), RATE) + _TONE)


async def find_backends(plan: RunPlan, connection: Connection) -> dict[str, Backend]:
    """Refuses a model that would not get a parameter which the user gave.

    A model that the gateway does not know is left out. Its samples fail, and say so.
    """
    probe, backends = _Probe(connection, await asyncio.to_thread(_roots, connection.gateway)), {}
    has_audio = any(task.has_audio for task in plan.tasks)
    for model in dict.fromkeys([*filter(None, [plan.judge]), *plan.models]):
        try:
            if model in plan.models:
                backends[model] = await probe.model(model, plan, has_audio)
            else:
                shown = await probe.explain(model, {}, [_TEXT])
                backends[model] = Backend(await probe.servers(model, shown))
        except Failed as error:
            if isinstance(error, Rejected) and error.cause == "unsupported_parameter":
                raise UsageError(
                    f"{model} would not get '{error.param}' as you gave it. Remove or change it, "
                    f"or run this model on its own. The gateway said {error}"
                ) from None
            if error.cause != "model_not_found":
                raise UsageError(f"{model} cannot be asked. The gateway said {error}") from None
    return backends


async def check_unchanged(plan: RunPlan, connection: Connection) -> None:
    """For a gateway that has restarted during the run."""
    found = await find_backends(plan, connection)
    for model in found.keys() & plan.backends.keys():
        if change := describe_change(plan.backends[model].servers, found[model].servers):
            raise UsageError(f"The gateway has come back with other settings: {model} {change}.")


def describe_change(before: list[Server], after: list[Server]) -> str | None:
    """Such as "was A at X, and is B at Y". None if they are the same, as far as both are known."""
    if len(before) == len(after) and all(map(Server.matches, before, after)):
        return None
    was, now = (" with the transcriber ".join(map(str, one)) for one in (before, after))
    return f"was {was}, and is {now}" + (", under another path" if was == now else "")


class _Probe:
    """Dry runs of a stand-in request. They reach no model, and leave no record."""

    def __init__(self, connection: Connection, roots: Mapping[str, str]) -> None:
        self._connection, self._roots = connection, roots

    async def model(self, model: str, plan: RunPlan, has_audio: bool) -> Backend:
        parameters, content = dict(plan.parameters), [_CLIP, _TEXT] if has_audio else [_TEXT]
        try:
            shown = await self.explain(model, parameters, content)
        except Rejected as error:
            if not (plan.seed_draws_rows and error.param == "seed"):
                raise
            del parameters["seed"]
            shown = await self.explain(model, parameters, content)
        return Backend(
            await self.servers(model, shown),
            drops_seed=parameters.keys() != plan.parameters.keys(),
            drops_prompt="dropped:messages.text" in shown["changes"],
            takes_language=has_audio and await self._takes_language(model, parameters),
        )

    async def explain(self, model: str, parameters: Body, content: list[Json]) -> Json:
        options = {"strict": True, **parameters.get("earpiece", {})}
        options |= {"vad": False, "capture": False}
        messages = [{"role": "user", "content": content}]
        body = {**parameters, "model": model, "messages": messages, "earpiece": options}
        return as_dict((await self._connection.ask("/explain", body))[0])

    async def servers(self, model: str, shown: Json) -> list[Server]:
        """The model's server, and then its transcriber's."""
        url = urlsplit(shown["url"])
        address, path = f"{url.scheme}://{url.netloc}", xxhash.xxh3_64_hexdigest(url.path.encode())
        servers = [Server(shown["model"], address, path, self._roots.get(model))]
        for verb, _, name in (change.partition(":") for change in shown["changes"]):
            if verb == "transcribed":
                servers += await self.servers(name, await self.explain(name, {}, [_CLIP]))
        return servers

    async def _takes_language(self, model: str, parameters: Body) -> bool:
        """A chat server may take any field, so only an upload or a renamed field shows that."""
        with suppress(Failed):
            shown = await self.explain(model, {**parameters, "language": "de"}, [_CLIP])
            is_renamed = any(change.startswith("renamed:language>") for change in shown["changes"])
            return is_renamed or {"file", "language"} <= shown["body"].keys()
        return False


def _roots(gateway: GatewayClient) -> dict[str, str]:
    """Where each model's weights come from, for servers that say so, as vLLM does."""
    with suppress(UsageError):
        return {str(one.get("id")): str(one["root"]) for one in gateway.models() if one.get("root")}
    return {}
