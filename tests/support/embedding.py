"""Stand-ins for an embedding model."""

import json
import math
import struct

import numpy as np

WORDS = ("[UNK]", "[CLS]", "[SEP]", "query", ":", *(f"w{number}" for number in range(40)))
WIDTH, HEADS, LAYERS, POSITIONS = 32, 4, 2, 24


class Thesaurus:
    """An embedder that knows two subjects."""

    name = "thesaurus"

    def __init__(self):
        self.embedded = []

    async def embed(self, texts, *, are_queries=False):
        self.embedded += texts
        subjects = (("deploy", "ship", "上线"), ("indent", "tabs"))
        rows = [[float(any(word in text.lower() for word in words)) for words in subjects] for text in texts]
        rows = [[*row, 0.0 if are_queries else 0.3, 0.3 * are_queries] for row in rows]
        return [struct.pack("<4f", *(value / math.hypot(*row) for value in row)) for row in rows]


class TinyModel:
    """A BERT with random weights: the files of its repository, and what it computes, in plain numpy."""

    def __init__(self, kind="bert", pooling="mean", seed=0):
        self.kind, self.pooling = kind, pooling
        self._random, self._weights = np.random.default_rng(seed), {}
        for name, rows in (("word", len(WORDS)), ("position", POSITIONS), ("token_type", 2)):
            self._weights[f"embeddings.{name}_embeddings.weight"] = self._random.normal(size=(rows, WIDTH))
        self._add_norm("embeddings")
        for layer in (f"encoder.layer.{number}" for number in range(LAYERS)):
            for part in ("self.query", "self.key", "self.value", "output.dense"):
                self._add_dense(f"{layer}.attention.{part}", WIDTH, WIDTH)
            self._add_dense(f"{layer}.intermediate.dense", WIDTH, 2 * WIDTH)
            self._add_dense(f"{layer}.output.dense", 2 * WIDTH, WIDTH)
            self._add_norm(f"{layer}.attention.output")
            self._add_norm(f"{layer}.output")

    def files(self, stored_type="F32", prefix=""):
        sizes = {"hidden_size": WIDTH, "num_attention_heads": HEADS, "num_hidden_layers": LAYERS}
        descriptions = {
            "config.json": {"model_type": self.kind, "max_position_embeddings": POSITIONS, **sizes},
            "1_Pooling/config.json": {"pooling_mode": self.pooling},
            "config_sentence_transformers.json": {"prompts": {"query": "query: "}},
            "tokenizer.json": _tokenizer(),
        }
        files = {name: json.dumps(value).encode() for name, value in descriptions.items()}
        return files | {"model.safetensors": self._safetensors(stored_type, prefix)}

    def vector(self, words):
        ids = [WORDS.index(word) for word in ("[CLS]", *words, "[SEP]")]
        word, position, token_type = (
            self._weights[f"embeddings.{name}_embeddings.weight"] for name in ("word", "position", "token_type")
        )
        first = 2 if "roberta" in self.kind else 0
        states = self._norm("embeddings", word[ids] + position[first : first + len(ids)] + token_type[0])
        for number in range(LAYERS):
            states = self._layer(f"encoder.layer.{number}", states)
        vector = states[0] if self.pooling == "cls" else states.mean(axis=0)
        return vector / np.linalg.norm(vector)

    def _layer(self, name, states):
        queries, keys, values = (
            self._dense(f"{name}.attention.self.{part}", states).reshape(len(states), HEADS, -1).swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        attention = np.exp(queries @ keys.swapaxes(1, 2) / math.sqrt(WIDTH / HEADS))
        heard = (attention / attention.sum(axis=-1, keepdims=True) @ values).swapaxes(0, 1).reshape(states.shape)
        states = self._norm(f"{name}.attention.output", states + self._dense(f"{name}.attention.output.dense", heard))
        wide = self._dense(f"{name}.intermediate.dense", states)
        wide *= (1 + np.vectorize(math.erf)(wide / math.sqrt(2))) / 2
        return self._norm(f"{name}.output", states + self._dense(f"{name}.output.dense", wide))

    def _dense(self, name, states):
        return states @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]

    def _norm(self, name, states):
        scaled = (states - states.mean(axis=-1, keepdims=True)) / states.std(axis=-1, keepdims=True)
        return scaled * self._weights[f"{name}.LayerNorm.weight"] + self._weights[f"{name}.LayerNorm.bias"]

    def _add_dense(self, name, inputs, outputs):
        self._weights[f"{name}.weight"] = self._random.normal(0, inputs**-0.5, (outputs, inputs))
        self._weights[f"{name}.bias"] = self._random.normal(0, 0.2, outputs)

    def _add_norm(self, name):
        self._weights[f"{name}.LayerNorm.weight"] = self._random.normal(1, 0.2, WIDTH)
        self._weights[f"{name}.LayerNorm.bias"] = self._random.normal(0, 0.2, WIDTH)

    def _safetensors(self, stored_type, prefix):
        header, data = {"__metadata__": {"format": "pt"}}, b""
        for name, array in self._weights.items():
            stored = array.astype("<f2" if stored_type == "F16" else "<f4")
            raw = ((stored.view("<u4") >> 16).astype("<u2") if stored_type == "BF16" else stored).tobytes()
            place = [len(data), len(data := data + raw)]
            header[prefix + name] = {"dtype": stored_type, "shape": array.shape, "data_offsets": place}
        text = json.dumps(header).encode()
        return len(text).to_bytes(8, "little") + text + data


def _tokenizer():
    return {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "model": {
            "type": "WordPiece",
            "vocab": {word: number for number, word in enumerate(WORDS)},
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
    }
