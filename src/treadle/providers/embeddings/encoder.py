"""A model in memory: text in, vector out."""

from pathlib import Path

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from tokenizers import Tokenizer, Truncation

from treadle.core.text import well_formed
from treadle.providers.embeddings.recipe import TOKENIZER, Recipe

_MOST_CHARACTERS_A_TOKEN = 32  # with indentation, which takes no tokens


class Encoder:
    """Blocks, and can be used by several threads at once.

    It takes one text at a time. On a CPU a batch is no faster, and its texts would share the scale that their
    activations are rounded to, so that a vector would depend on its neighbours.
    """

    def __init__(self, folder: Path, recipe: Recipe) -> None:
        self._recipe = recipe
        self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER)).compile()
        self._truncation = Truncation(recipe.most_tokens)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # the caller's, so no pool spins
        options.log_severity_level = 4  # errors are raised, and the terminal is not ours
        # Without VNNI, x86 adds 8-bit products in 16 bits, which overflow. This picks an exact kernel there.
        options.add_session_config_entry("session.x64quantprecision", "1")
        self._session = onnxruntime.InferenceSession(folder / recipe.graph, options, ["CPUExecutionProvider"])
        self._inputs = [one.name for one in self._session.get_inputs()]
        outputs = [one.name for one in self._session.get_outputs()]
        self._output = "sentence_embedding" if "sentence_embedding" in outputs else outputs[0]

    def encode(self, text: str) -> bytes:
        text = well_formed(text[: self._recipe.most_tokens * _MOST_CHARACTERS_A_TOKEN])
        tokens = self._tokenizer.encode(
            text.lower() if self._recipe.lower_case else text, padding=None, truncation=self._truncation
        )
        ids = np.array([tokens.ids], np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vector = self._session.run([self._output], {name: given[name] for name in self._inputs})[0][0]
        if vector.ndim == 2:
            vector = vector[0] if self._recipe.habits.pooling == "cls" else vector.mean(axis=0)
        return bytes((vector / np.linalg.norm(vector)).astype("<f4"))
