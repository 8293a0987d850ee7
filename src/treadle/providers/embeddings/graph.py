"""Builds the ONNX graph of a BERT-like encoder from its safetensors, with 8-bit weights.

The graph takes one text, so it has no padding and no mask.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from treadle.providers.embeddings.recipe import Recipe, first_position
from treadle.providers.safetensors import as_floats, tensors_in
from treadle.store.jsonfile import read_object

_RUNTIME = "com.microsoft"  # the domain of onnxruntime's fused operators
_FUSED = ("DynamicQuantizeMatMul", "MultiHeadAttention", "SkipLayerNormalization", "Gelu")


def build(source: Path, recipe: Recipe, target: Path) -> None:
    encoder = _Encoder(source, target.with_suffix(".words"))
    states = encoder.embed("input_ids")
    count = encoder.config["num_hidden_layers"]
    for number in range(count):
        only_first = recipe.habits.pooling == "cls" and number == count - 1
        states = encoder.layer(f"encoder.layer.{number}", states, only_first=only_first)
    graph = helper.make_graph(
        encoder.nodes,
        "encoder",
        [helper.make_tensor_value_info("input_ids", TensorProto.INT64, [1, "tokens"])],
        [helper.make_tensor_value_info(states, TensorProto.FLOAT, [1, "states", encoder.config["hidden_size"]])],
        encoder.constants,
    )
    versions = [helper.make_opsetid("", 17), helper.make_opsetid(_RUNTIME, 1)]
    target.write_bytes(helper.make_model(graph, ir_version=8, opset_imports=versions).SerializeToString())


class _Encoder:
    """Each method adds nodes or constants, and returns the name of its result."""

    def __init__(self, source: Path, words_file: Path) -> None:
        self.config = read_object(source / "config.json")
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._stored = {_plain_name(name): stored for name, stored in tensors_in(source)}
        self._words_file = words_file
        self._epsilon = self.config.get("layer_norm_eps", 1e-12)

    def embed(self, ids: str) -> str:
        table, scales = self._word_table()
        rounded = self._node("Cast", self._node("Gather", table, ids), to=TensorProto.FLOAT)
        words = self._node("Mul", rounded, self._node("Gather", scales, ids))
        positions = self._floats("embeddings.position_embeddings.weight")[first_position(self.config) :]
        positions += self._floats("embeddings.token_type_embeddings.weight")[0]  # a lone text is all of the first type
        places = self._first(self._node("Shape", ids, start=1), self._constant(positions[None]))
        return self._add_and_normalise("embeddings", words, places)

    def layer(self, name: str, states: str, *, only_first: bool) -> str:
        """If only the first token's result is wanted, the others need only their keys and values."""
        keys, values = (self._dense(f"{name}.attention.self.{part}", states) for part in ("key", "value"))
        if only_first:
            states = self._first(self._constant(np.array([1])), states)
        queries = self._dense(f"{name}.attention.self.query", states)
        heard = self._node("MultiHeadAttention", queries, keys, values, num_heads=self.config["num_attention_heads"])
        states = self._output(f"{name}.attention.output", heard, states)
        widened = self._node("Gelu", self._dense(f"{name}.intermediate.dense", states))
        return self._output(f"{name}.output", widened, states)

    def _output(self, name: str, states: str, residual: str) -> str:
        return self._add_and_normalise(name, self._dense(f"{name}.dense", states), residual)

    def _dense(self, name: str, states: str) -> str:
        rounded, scales = _rounded(self._floats(f"{name}.weight"))
        arrays: list[NDArray[Any]] = [
            rounded.T,
            scales[:, 0],
            np.zeros(len(scales), np.int8),
            self._floats(f"{name}.bias"),
        ]
        return self._node("DynamicQuantizeMatMul", states, *map(self._constant, arrays))

    def _add_and_normalise(self, name: str, one: str, other: str) -> str:
        weight, bias = (self._constant(self._floats(f"{name}.LayerNorm.{part}")) for part in ("weight", "bias"))
        return self._node("SkipLayerNormalization", one, other, weight, bias, epsilon=self._epsilon)

    def _first(self, count: str, states: str) -> str:
        return self._node("Slice", states, self._constant(np.array([0])), count, self._constant(np.array([1])))

    def _word_table(self) -> tuple[str, str]:
        """Most of a multilingual model. In a file of its own it is mapped, and only the rows in use take memory."""
        stored, scales = self._stored["embeddings.word_embeddings.weight"], []
        with open(self._words_file, "wb") as file:
            for rows in as_floats(stored.mapped()):
                rounded, scale = _rounded(rows)
                file.write(rounded.tobytes())
                scales.append(scale)
        table = TensorProto(
            name="words", data_type=TensorProto.INT8, dims=stored.shape, data_location=TensorProto.EXTERNAL
        )
        table.external_data.add(key="location", value=self._words_file.name)
        self.constants.append(table)
        return table.name, self._constant(np.concatenate(scales))

    def _floats(self, name: str) -> NDArray[np.float32]:
        return np.concatenate(list(as_floats(self._stored[name].mapped())))

    def _constant(self, array: NDArray[Any]) -> str:
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def _node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        output = f"{kind}{len(self.nodes)}"
        domain = _RUNTIME if kind in _FUSED else ""
        self.nodes.append(helper.make_node(kind, inputs, [output], domain=domain, **attributes))
        return output


def _plain_name(name: str) -> str:
    """Without the prefix of a model that has a head, or the names that the first BERT used."""
    return name.removeprefix("bert.").removeprefix("roberta.").replace(".gamma", ".weight").replace(".beta", ".bias")


def _rounded(rows: NDArray[np.float32]) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """With a scale for each row."""
    scales = np.maximum(np.abs(rows).max(axis=1, keepdims=True), 1e-12) / 127
    return np.rint(rows / scales).astype(np.int8), scales
