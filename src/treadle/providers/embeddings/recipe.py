"""How to run a model that is set up, as read from its repository's sentence-transformers files."""

from collections.abc import Collection
from pathlib import Path

import msgspec
from msgspec import Struct

from treadle.core.encoding import decode
from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.providers.embeddings.catalogue import Habits, habits_of
from treadle.store.jsonfile import read_object

FORMAT_VERSION = 1
DESCRIPTIONS = (
    "config.json",
    "modules.json",
    "1_Pooling/config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
)
TOKENIZER = "tokenizer.json"
BUILT_GRAPH = "encoder.onnx"

_MOST_TOKENS = 512  # attention's cost grows with the square, and one vector says little about more
_READY_GRAPHS = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_POOLINGS = {"cls": "cls", "cls_token": "cls", "mean": "mean", "mean_tokens": "mean"}
_KNOWN_MODULES = ("Transformer", "Pooling", "Normalize")
_BUILDABLE_TYPES = ("bert", "roberta", "xlm-roberta")


class Recipe(Struct, frozen=True):
    graph: str
    habits: Habits
    most_tokens: int
    lower_case: bool = False
    digest: str = ""  # of the files that it was made from
    version: int = FORMAT_VERSION


def read_recipe(model: str, folder: Path, names: Collection[str]) -> Recipe:
    """Needs only the `DESCRIPTIONS` in `folder`, so that a model can be refused before its download."""
    config, options = read_object(folder / "config.json"), read_object(folder / "sentence_bert_config.json")
    graph = BUILT_GRAPH if "model.safetensors" in names and _is_buildable(config) else None
    graph = graph or next((name for name in _READY_GRAPHS if name in names), None)
    if graph is None or TOKENIZER not in names:
        raise TreadleError(
            f"{model} cannot be used for embeddings. It needs {TOKENIZER}, and either model.onnx "
            "or the model.safetensors of a BERT, RoBERTa or XLM-R encoder."
        )
    _check_modules(model, folder / "modules.json")
    positions = config.get("max_position_embeddings", _MOST_TOKENS) - first_position(config)
    most_tokens = min(options.get("max_seq_length") or _MOST_TOKENS, positions, _MOST_TOKENS)
    return Recipe(graph, _habits(model, folder), most_tokens, bool(options.get("do_lower_case")))


def weight_files(recipe: Recipe, names: Collection[str]) -> list[str]:
    if recipe.graph == BUILT_GRAPH:
        return ["model.safetensors"]
    return [name for name in (recipe.graph, f"{recipe.graph}_data", f"{recipe.graph}.data") if name in names]


def first_position(config: Json) -> int:
    """RoBERTa counts from after its padding token."""
    return int(config.get("pad_token_id", 1)) + 1 if "roberta" in config.get("model_type", "") else 0


def _is_buildable(config: Json) -> bool:
    return (
        config.get("model_type") in _BUILDABLE_TYPES
        and config.get("hidden_act", "gelu") == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
    )


def _check_modules(model: str, path: Path) -> None:
    for module in msgspec.json.decode(decode(path.read_bytes())) if path.exists() else ():
        if (kind := module["type"].rpartition(".")[2]) not in _KNOWN_MODULES:
            raise TreadleError(f"{model} cannot be used for embeddings. Treadle does not run its {kind} module.")


def _habits(model: str, folder: Path) -> Habits:
    known, stated = habits_of(model), read_object(folder / "1_Pooling/config.json")
    flags = [name.removeprefix("pooling_mode_") for name, value in stated.items() if value is True and "_mode_" in name]
    pooling = str(stated.get("pooling_mode") or " and ".join(flags) or known.pooling)
    if pooling not in _POOLINGS:
        raise TreadleError(f"{model} cannot be used for embeddings. It pools by {pooling}, not by cls or mean.")
    prompts = read_object(folder / "config_sentence_transformers.json").get("prompts") or {}
    return Habits(
        prompts.get("query") or known.query_prefix,
        prompts.get("document") or prompts.get("passage") or known.passage_prefix,
        _POOLINGS[pooling],
    )
