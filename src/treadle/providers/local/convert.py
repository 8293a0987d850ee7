"""Safetensors to a quantised GGUF file, a tensor at a time and with no torch."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Quant
from numpy.typing import NDArray

from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.providers.local.catalogue import ARCHITECTURES, Architecture
from treadle.providers.safetensors import Stored, as_floats, tensors_in


class Tensor(NamedTuple):
    name: str  # in the GGUF file
    stored: Stored

    @property
    def quant(self) -> Quant:
        if len(self.stored.shape) == 1:
            return Quant.F32
        # These two choose the next token, and suffer most from rounding.
        return Quant.Q8_0 if self.name in ("token_embd.weight", "output.weight") else Quant.Q4_0


def architecture_of(folder: Path) -> Architecture:
    config = _json(folder / "config.json")
    if known := ARCHITECTURES.get((config.get("model_type", ""), config.get("vocab_size", 0))):
        return known
    raise TreadleError(f"Cannot convert this {config.get('model_type')} model. Name a repository with a GGUF file.")


def to_gguf(folder: Path, target: Path) -> Iterator[tuple[int, int]]:
    """Yields the number of tensors done, and of all."""
    config, architecture = _json(folder / "config.json"), architecture_of(folder)
    writer = gguf.GGUFWriter(target, architecture.gguf_name)
    try:
        _describe_model(writer, config)
        _describe_tokenizer(writer, folder, config, architecture)
        tensors = list(_tensors(folder, config["num_hidden_layers"]))
        for tensor in tensors:
            shape = tensor.stored.shape
            size = math.prod(gguf.quant_shape_to_byte_shape(shape, tensor.quant))
            writer.add_tensor_info(tensor.name, shape, np.dtype(np.float32), size, raw_dtype=tensor.quant)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for done, tensor in enumerate(tensors, 1):
            writer.write_tensor_data(_quantised(tensor, config))
            yield done, len(tensors)
    finally:
        writer.close()


def _json(path: Path) -> Json:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def _describe_model(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _describe_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: Json, architecture: Architecture) -> None:
    tokenizer = _json(folder / "tokenizer.json")
    known = {number: (text, gguf.TokenType.NORMAL) for text, number in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        known[added["id"]] = (
            added["content"],
            gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED,
        )
    tokens = [known.get(number, (f"[PAD{number}]", gguf.TokenType.UNUSED)) for number in range(config["vocab_size"])]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(architecture.pre_tokenizer)
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    template = folder / "chat_template.jinja"
    in_config = _json(folder / "tokenizer_config.json").get("chat_template")
    if text := template.read_text(encoding="utf-8") if template.exists() else in_config:
        writer.add_chat_template(text)


def _tensors(folder: Path, layers: int) -> Iterator[Tensor]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for stored_name, stored in tensors_in(folder):
        if name := names.get_name(stored_name, try_suffixes=(".weight",)):
            yield Tensor(name, stored)


def _quantised(tensor: Tensor, config: Json) -> NDArray[Any]:
    values = tensor.stored.mapped()
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    if count := heads.get(tensor.name.split(".")[-2]):
        # The hub's layout has a head's rotary pairs half a head apart; llama.cpp wants them side by side.
        values = values.reshape(count, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
    return np.concatenate([gguf.quantize(rows, tensor.quant) for rows in as_floats(values)])
