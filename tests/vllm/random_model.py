"""Saves a Qwen2-Audio of a few MB with random weights. Run it with vLLM's Python, and a folder.

Its words are noise, but vLLM reads its audio and counts its tokens as for the real one.
"""

import sys
from pathlib import Path

import safetensors.torch
import torch
import transformers

MARKS = ["<|AUDIO|>", "<|audio_bos|>", "<|audio_eos|>"]


def save_processor(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer.add_special_tokens({"additional_special_tokens": MARKS})
    tokenizer.chat_template = None  # its own knows no audio parts
    spectra = transformers.WhisperFeatureExtractor(feature_size=128, return_attention_mask=True)
    transformers.Qwen2AudioProcessor(spectra, tokenizer).save_pretrained(folder)
    return tokenizer


def save_weights(folder, tokenizer):
    encoder = {"model_type": "qwen2_audio_encoder", "num_mel_bins": 128, "d_model": 64}
    encoder |= {"encoder_layers": 1, "encoder_attention_heads": 1, "encoder_ffn_dim": 64}
    decoder = {"model_type": "qwen2", "vocab_size": len(tokenizer), "num_hidden_layers": 1}
    decoder |= {"hidden_size": 64, "intermediate_size": 64, "max_position_embeddings": 4096}
    decoder |= {"num_attention_heads": 1, "num_key_value_heads": 1}
    config = transformers.Qwen2AudioConfig(
        audio_config=encoder,
        text_config={**decoder, "eos_token_id": tokenizer.eos_token_id},
        audio_token_index=tokenizer.convert_tokens_to_ids(MARKS[0]),
    )
    torch.manual_seed(0)
    transformers.Qwen2AudioForConditionalGeneration(config).save_pretrained(folder)


def rename_for_vllm(file):
    """transformers nests the decoder's names one level deeper than vLLM looks for them."""
    tensors = safetensors.torch.load(file.read_bytes())
    renamed = {name.replace(".model.model.", ".model."): t for name, t in tensors.items()}
    safetensors.torch.save_file(renamed, file, {"format": "pt"})


if __name__ == "__main__":
    target = Path(sys.argv[1])
    save_weights(target, save_processor(target))
    rename_for_vllm(target / "model.safetensors")
