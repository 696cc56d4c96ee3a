"""Gets a request its answer: from its model or a fallback, relayed or joined."""

import logging
from pathlib import Path

from earpiece.errors import GatewayError, Unavailable
from earpiece.proxy.clips import Clip
from earpiece.proxy.exchange import Attempt, Exchange, Last
from earpiece.proxy.explain import explain
from earpiece.proxy.fitting import Fitter
from earpiece.proxy.joined_chat import answer_chat
from earpiece.proxy.joined_transcript import answer_upload, is_built
from earpiece.proxy.outputs import Editor
from earpiece.proxy.planning import make_plan
from earpiece.proxy.relay import relay
from earpiece.proxy.routing import Target
from earpiece.upstream.retry import is_passing
from earpiece.wire.request import Request
from earpiece.wire.request.shapes import Slot

log = logging.getLogger(__name__)


class Answerer:
    def __init__(self, fitter: Fitter, audio_output_dir: Path | None) -> None:
        self._fitter, self._folder = fitter, audio_output_dir

    async def answer(
        self,
        exchange: Exchange,
        request: Request,
        clips: dict[Slot, Clip],
        targets: tuple[Target, ...],
    ) -> Last:
        """Tries the model, then its fallbacks. If none answers, the model's own error stands."""
        try:
            return await self._ask(exchange, request, clips, targets[0])
        except GatewayError as error:
            is_own_fault = isinstance(error, Unavailable)  # such as a decoder that died
            if exchange.client.is_streaming or is_own_fault or not is_passing(error):
                raise
            first_attempt = exchange.attempt
            for target in targets[1:]:
                exchange.attempt = Attempt(target)
                exchange.attempt.report(f"fallback:{target.label}")
                try:
                    return await self._ask(exchange, request, clips, target)
                except GatewayError as other:
                    if exchange.client.is_streaming:
                        raise
                    log.warning("The fallback '%s' failed with %d.", target.label, other.status)
            exchange.attempt = first_attempt
            raise

    async def _ask(
        self, exchange: Exchange, request: Request, clips: dict[Slot, Clip], target: Target
    ) -> Last:
        plan = await make_plan(exchange, request, clips, target, self._fitter)
        if exchange.route == "explain":
            return await explain(exchange, plan, clips)
        editor = self._editor(exchange, target) if request.route == "chat" else None
        if request.route == "chat" and (plan.audio.long or plan.rules.is_form):
            return await answer_chat(exchange, plan, editor)
        if plan.rules.is_form and is_built(plan):
            return await answer_upload(exchange, plan)
        return await relay(exchange, plan, editor)

    def _editor(self, exchange: Exchange, target: Target) -> Editor | None:
        moves = bool(target.settings.extract_debug_info)
        if not (self._folder or moves):
            return None
        return Editor(exchange, self._folder, moves_debug_info=moves)
