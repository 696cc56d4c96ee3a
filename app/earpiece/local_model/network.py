"""Runs Whisper's network on the CPU: a clip through the encoder, many sequences a step each.

The weights and modules are those of `transformers`. Its `generate` cannot let sequences join and
leave a batch, so the decoder's step is written out here; a test holds the two to the same words.
"""

import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional
from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

BATCH = 8


@dataclass
class Memory:
    """What one sequence attends to. Both are indexed by layer, then key or value, then head."""

    audio: Sequence[tuple[Tensor, Tensor]]
    text: Tensor
    length: int = 0


class Network:
    def __init__(self, folder: Path) -> None:
        model = WhisperForConditionalGeneration.from_pretrained(folder, dtype=torch.float32)
        self.generation = model.generation_config
        self.max_length: int = model.config.max_target_positions
        self._features = WhisperFeatureExtractor.from_pretrained(folder)
        self._encoder, self._decoder = model.model.encoder, model.model.decoder
        self._heads: int = model.config.decoder_attention_heads
        self._head_size: int = model.config.d_model // self._heads
        self._logits = model.proj_out
        # Where the CPU has bfloat16 the encoder is twice as fast in it. The decoder stays in
        # float32, so that a sequence's words do not depend on what shares its batch.
        self._bfloat16 = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
        if torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64"):
            for module in (self._logits, *self._decoder.modules()):
                if isinstance(module, torch.nn.Linear):
                    module.forward = _packed(module)

    def encode(self, samples: NDArray[np.int16]) -> list[tuple[Tensor, Tensor]]:
        """The keys and values that each decoder layer sees of a clip."""
        signal = samples.astype(np.float32) / 32768
        features = self._features(signal, sampling_rate=16000, return_tensors="pt").input_features
        with torch.autocast("cpu", torch.bfloat16, enabled=self._bfloat16):
            heard = self._encoder(features).last_hidden_state[0].float()
        attentions = (layer.encoder_attn for layer in self._decoder.layers)
        return [(self._split(a.k_proj(heard)), self._split(a.v_proj(heard))) for a in attentions]

    def new_memory(self, audio: Sequence[tuple[Tensor, Tensor]]) -> Memory:
        shape = (len(audio), 2, self._heads, self.max_length, self._head_size)
        return Memory(audio, torch.empty(shape))

    def step(self, memories: Sequence[Memory], feeds: Sequence[list[int]]) -> Tensor:
        """Feeds each sequence its new tokens, and returns a row of logits for its next one."""
        counts = [len(feed) for feed in feeds]
        places = [m.length + i for m, n in zip(memories, counts, strict=True) for i in range(n)]
        state = self._decoder.embed_tokens(torch.tensor([t for feed in feeds for t in feed]))
        state = state + self._decoder.embed_positions.weight[places]
        for depth, layer in enumerate(self._decoder.layers):
            state = state + self._attend_to_text(depth, state, memories, counts)
            state = state + self._attend_to_audio(depth, state, memories, counts)
            state = state + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(state))))
        for memory, count in zip(memories, counts, strict=True):
            memory.length += count
        last = torch.tensor(counts).cumsum(0) - 1
        return self._logits(self._decoder.layer_norm(state[last]))

    def _attend_to_text(
        self, depth: int, state: Tensor, memories: Sequence[Memory], counts: list[int]
    ) -> Tensor:
        layer = self._decoder.layers[depth]
        own, normed = layer.self_attn, layer.self_attn_layer_norm(state)
        queries = self._split(own.q_proj(normed)).split(counts, dim=1)
        pairs = torch.stack([self._split(own.k_proj(normed)), self._split(own.v_proj(normed))])
        results = []
        for memory, query, pair in zip(memories, queries, pairs.split(counts, dim=2), strict=True):
            start, end = memory.length, memory.length + query.shape[1]
            memory.text[depth, :, :, start:end] = pair
            earlier = None if end - start == 1 else torch.ones(end - start, end).tril(start).bool()
            keys, values = memory.text[depth, :, :, :end]
            results.append(_attend(query, keys, values, earlier))
        return own.out_proj(_merge(results))

    def _attend_to_audio(
        self, depth: int, state: Tensor, memories: Sequence[Memory], counts: list[int]
    ) -> Tensor:
        layer = self._decoder.layers[depth]
        projected = layer.encoder_attn.q_proj(layer.encoder_attn_layer_norm(state))
        queries = self._split(projected).split(counts, dim=1)
        results = [_attend(q, *m.audio[depth]) for q, m in zip(queries, memories, strict=True)]
        return layer.encoder_attn.out_proj(_merge(results))

    def _split(self, rows: Tensor) -> Tensor:
        return rows.view(-1, self._heads, self._head_size).transpose(0, 1).contiguous()


def _attend(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None) -> Tensor:
    return functional.scaled_dot_product_attention(query[None], keys[None], values[None], mask)[0]


def _merge(heads: list[Tensor]) -> Tensor:
    return torch.cat(heads, dim=1).transpose(0, 1).flatten(1)


def _packed(linear: torch.nn.Linear) -> Callable[[Tensor], Tensor]:
    """The layer with its weights laid out once for oneDNN: for a few rows, 2 to 4 times as fast."""
    weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), BATCH)
    return partial(
        torch.ops.mkldnn._linear_pointwise,
        W=weight,
        B=linear.bias,
        attr="none",
        scalars=[],
        algorithm="",
    )
