"""Checks that the saved replies, the gateway's records and the servers belong to the same run."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import xxhash

from earpiece.audio.headers import RATE, wav_header
from earpiece.errors import UsageError
from earpiece.evaluation.clips import audio_part
from earpiece.evaluation.gateway import GatewayClient, Refused, in_thread
from earpiece.evaluation.plan import Backend, RunPlan, Server
from earpiece.evaluation.replies import Replies
from earpiece.evaluation.sender import Body, Connection, Failed, Rejected
from earpiece.evaluation.tasks import DEFAULT_PROMPT
from earpiece.store.gaps.causes import REDIS_DOWN, Gap
from earpiece.wire.body import Json, as_dict

_TONE = (b"\x00\x10" * 20 + b"\x00\xf0" * 20) * (RATE // 40)  # one second
_LISTED_FACTS = ("root", "parent", "max_model_len", "owned_by")
_TEXT = {"type": "text", "text": DEFAULT_PROMPT}
_CLIP = audio_part(wav_header(len(_TONE), RATE) + _TONE)


async def find_backends(plan: RunPlan, connection: Connection) -> dict[str, Backend]:
    """Refuses a model that would not get a parameter which the user gave.

    A model that the gateway does not know is left out. Its samples fail, and say so.
    """
    probe, backends = _Probe(connection, await in_thread(_listed_models, connection.gateway)), {}
    has_audio = any(task.has_audio for task in plan.tasks)
    for model in dict.fromkeys([*filter(None, [plan.judge]), *plan.models]):
        try:
            if model in plan.models and plan.live:
                backends[model] = await probe.live(model, plan)
            elif model in plan.models:
                backends[model] = await probe.model(model, plan, has_audio)
            else:
                shown = await probe.explain(model, {}, [_TEXT])
                servers = await probe.servers(model, shown)
                backends[model] = Backend(servers, facts=probe.facts(model, shown))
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

    def __init__(self, connection: Connection, listed: Mapping[str, Json]) -> None:
        self._connection, self._listed = connection, listed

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
            facts=self.facts(model, shown) | _chunk_settings(shown, plan.options),
        )

    def facts(self, model: str, shown: Json) -> Json:
        """Without the server's address, and without `created`, which vLLM sets at each call."""
        listed = self._listed.get(model, {})
        said = {name: listed[name] for name in _LISTED_FACTS if listed.get(name)}
        return {"name": shown["model"], "provider": shown["provider"], **said}

    async def live(self, model: str, plan: RunPlan) -> Backend:
        """A session needs no chat, so either kind of dry run will do to show the server."""
        try:
            shown = await self.explain(model, {}, [_CLIP])
        except Rejected:
            shown = await self.explain(model, {}, [_TEXT])
        servers, facts = await self.servers(model, shown), self.facts(model, shown)
        has_seed = "seed" in plan.parameters
        return Backend(servers, drops_seed=has_seed, drops_prompt=True, facts=facts)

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
        root = self._listed.get(model, {}).get("root")  # where the weights come from
        servers = [Server(shown["model"], address, path, str(root) if root else None)]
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


def _listed_models(gateway: GatewayClient) -> dict[str, Json]:
    with suppress(UsageError):
        return {str(one.get("id")): one for one in gateway.models()}
    return {}


def _chunk_settings(shown: Json, options: Json) -> Json:
    own = as_dict(shown.get("chunk_settings"))
    settings = {name: options.get(name, value) for name, value in own.items()}
    return {name: value for name, value in settings.items() if value is not None}


@dataclass
class Kept:
    """What the gateway's records say of the saved replies."""

    upstream_models: dict[str, str | None] = field(default_factory=dict)  # of each model with one
    is_judged: bool = False
    period: tuple[float, float] | None = None  # in which the planned models' replies were made
    lost: int = 0  # how many had no record


def reconcile(replies: Replies, gateway: GatewayClient) -> Kept:
    """Forgets each reply whose record is gone, so that it is asked again."""
    run, kept, lost, times = replies.plan.run, Kept(), [], dict[str, float]()
    gaps, records = run_records(run, gateway)
    names = {}
    for record in records:
        if record["outcome"] == "ok":
            times[record["request_id"]] = record["time"]
            names[record.get("model")] = record.get("upstream_model")
    if times and not replies.resumed:
        raise UsageError(
            f"The gateway already has a run called '{run}', and {replies.folder} does not "
            "hold its replies. Give a new --run name, or the --output folder of that run."
        )
    for saved in replies.answers():
        if (time := times.get(saved.request_id)) is None:
            lost.append(saved.key)
            continue
        kept.upstream_models[saved.model] = names.get(saved.model)
        kept.is_judged |= bool(saved.judge)
        if saved.model in replies.plan.models:
            first, last = kept.period or (time, time)
            kept.period = min(first, time), max(last, time)
    # Other gaps, such as records that were lost, do not close by waiting.
    if lost and any(gap.code == REDIS_DOWN.code for gap in gaps):
        raise UsageError("The gateway's Redis is down, so its records are partial. Resume later.")
    if lost and not kept.upstream_models:
        raise UsageError(
            f"{replies.path} holds replies of the run '{run}', but the gateway has no record of "
            "them. To resume, use the same --gateway, --data-dir or --redis-url as before. "
            f"To start again, give a new --run name or delete {replies.folder}."
        )
    replies.forget(lost)
    kept.lost = len(lost)
    return kept


def adopt_servers(
    replies: Replies, backends: Mapping[str, Backend], kept: Kept, *, have_moved: bool
) -> None:
    """Notes each model's servers. Refuses if its saved replies come from others."""
    made = {} if have_moved else kept.upstream_models
    judge = replies.plan.judge if made and kept.is_judged else None
    for model, backend in backends.items():
        change = None
        if model in replies.servers and (model in made or model == judge):
            change = describe_change(replies.servers[model], backend.servers)
        else:
            if model in made:  # a migrated folder, of which only the records know anything
                change = describe_change([Server(made[model])], backend.servers[:1])
            replies.servers[model] = backend.servers
        if change:
            raise UsageError(
                f"{replies.folder} holds replies from before a change of server: {model} "
                f"{change}. For another model or checkpoint, give a new --run name (and --output "
                "folder, if you named one). If it is the same model, give --server-moved."
            )
    for model in replies.plan.models:
        replies.servers.setdefault(model, [])


def drop_abandoned_models(replies: Replies, gateway: GatewayClient) -> None:
    """A model that never replied and is no longer asked, such as a typo, leaves the run."""
    plan = replies.plan
    kept = {*plan.models, plan.judge, *(key.model for key in replies.samples())}
    for model in replies.servers.keys() - kept:
        gateway.drop_from_plan(plan.run, model)
        del replies.servers[model]


def rename_subsets(replies: Replies, gateway: GatewayClient) -> None:
    """Moves the requests of each renamed subset, so that none need be sent again."""
    if not (renamed := replies.renamed):
        return
    plan, subsets, given = replies.plan, {}, []
    for entry in run_records(plan.run, gateway, scores=True)[1]:
        if entry["kind"] == "request" and {"model", "task"} <= entry.keys():
            subsets[entry["request_id"]] = entry.get("subset", "")
        elif entry["kind"] == "score" and {"request_id", "subset"} <= entry.keys():
            given.append((entry["time"], entry["request_id"], entry["subset"]))
    subsets |= {name: subset for _, name, subset in sorted(given) if name in subsets}
    moved = ((name, renamed[old]) for name, old in subsets.items() if old in renamed)
    gateway.post_scores(plan.run, ({"request_id": n, "subset": s, "scores": {}} for n, s in moved))
    for model in replies.servers.keys() - {*plan.models, plan.judge}:
        gateway.drop_from_plan(plan.run, model)  # which still has the old names


def run_records(
    run: str, gateway: GatewayClient, *, scores: bool = False
) -> tuple[list[Gap], Iterator[Json]]:
    """Both are empty if the gateway has no such run."""
    try:
        return gateway.records(run, scores)
    except Refused as error:
        if error.status != 404:
            raise
    gateway.runs()  # fails if the 404 was that of some other server
    return [], iter(())
