"""Writes GGUF files of SmolLM2-135M-Instruct, and of an audio encoder with random weights.

The encoder's output is noise, but llama.cpp decodes the audio and counts its tokens as usual.
"""

import json
from pathlib import Path

import gguf
import numpy as np
import safetensors.torch
from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WIDTH, MEL_BINS, FRAMES = 64, 128, 1500  # of the encoder


def write_models(folder, layers=None):
    """Returns the paths of the language model, cut to its first `layers`, and of the encoder."""
    source = Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"]))
    config = json.loads((source / "config.json").read_bytes())
    config["num_hidden_layers"] = layers or config["num_hidden_layers"]
    model, encoder = folder / "model.gguf", folder / "encoder.gguf"
    _save(_language_model(gguf.GGUFWriter(model, "llama"), source, config))
    _save(_encoder(gguf.GGUFWriter(encoder, "clip"), config["hidden_size"]))
    return model, encoder


def _language_model(writer, source, config):
    layers, head_size = config["num_hidden_layers"], 64
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    _add_tokenizer(writer, source)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, tensor in safetensors.torch.load_file(source / "model.safetensors").items():
        if not (new_name := names.get_name(name, (".weight",))):
            continue
        array = tensor.float().numpy()
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbouring rows of a head
            halves = array.reshape(-1, 2, head_size // 2, array.shape[1])
            array = halves.swapaxes(1, 2).reshape(array.shape)
        writer.add_tensor(new_name, _stored(array))
    return writer


def _add_tokenizer(writer, source):
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    ids, special = tokenizer["model"]["vocab"], {t["content"] for t in tokenizer["added_tokens"]}
    tokens, kinds = sorted(ids, key=ids.get), gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if t in special else kinds.NORMAL for t in tokens])
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)


def _encoder(writer, model_width):
    writer.add_string("clip.projector_type", "qwen2a")
    writer.add_bool("clip.has_audio_encoder", True)
    writer.add_float32("clip.audio.attention.layer_norm_epsilon", 1e-5)
    sizes = {"embedding_length": WIDTH, "feed_forward_length": WIDTH, "block_count": 1}
    sizes |= {"attention.head_count": 1, "num_mel_bins": MEL_BINS, "projection_dim": model_width}
    for name, size in sizes.items():
        writer.add_uint32(f"clip.audio.{name}", size)
    square = ("attn_q", "attn_k", "attn_v", "attn_out", "ffn_up", "ffn_down")
    shapes = {f"a.blk.0.{name}": (WIDTH, WIDTH) for name in square}
    shapes |= dict.fromkeys(("a.blk.0.ln1", "a.blk.0.ln2", "a.post_ln"), (WIDTH,))
    shapes |= {"a.conv1d.1": (WIDTH, MEL_BINS, 3), "a.conv1d.2": (WIDTH, WIDTH, 3)}
    shapes["mm.a.fc"] = (model_width, WIDTH)
    random = np.random.default_rng(0)
    writer.add_tensor("a.position_embd.weight", np.zeros((FRAMES, WIDTH), np.float32))
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", _stored(random.normal(0, 0.1, shape)))
        if not name.endswith("attn_k"):
            bias = (shape[0], 1) if "conv" in name else shape[0]
            writer.add_tensor(f"{name}.bias", np.zeros(bias, np.float32))
    return writer


def _stored(array):
    return array.astype(np.float16 if array.ndim > 1 else np.float32)


def _save(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
