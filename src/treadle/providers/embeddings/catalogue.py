"""What is known about embedding models and services. Data only."""

import re

from msgspec import Struct

DEFAULT_MODEL = "ibm-granite/granite-embedding-107m-multilingual"


class Service(Struct, frozen=True):
    provider: str = ""  # in `vendors.PROVIDERS`, which has the address and the key
    most_texts: int = 32  # in a request
    most_bytes: int = 8_000  # of a text; a token has at least one


class Habits(Struct, frozen=True):
    """How a model was trained to be used."""

    query_prefix: str = ""
    passage_prefix: str = ""
    pooling: str = "mean"


SERVICES = {
    "openai": Service("openai-chat", 36),  # 300,000 tokens a request
    "openai-chat": Service("openai-chat", 36),
    "qwen": Service("qwen", 10),
    "glm": Service("glm", 64),
    "gemini": Service("gemini", 100),
    "openrouter": Service("openrouter"),
    "ollama": Service("ollama"),
}

_SEARCH_REQUEST = "Represent this sentence for searching relevant passages: "

# Many repositories say this only in their model card, and an API never does. The first match wins.
_HABITS = {
    r"\be5-(small|base|large)(?!-instruct)": Habits("query: ", "passage: "),
    r"\bnomic-embed-text": Habits("search_query: ", "search_document: "),
    r"\bbge-\w+-en\b|\bmxbai-embed-large": Habits(_SEARCH_REQUEST, pooling="cls"),
    r"\bbge-\w+-zh\b": Habits("为这个句子生成表示以用于检索相关文章：", pooling="cls"),
    r"\bbge-m3|\bgranite-embedding": Habits(pooling="cls"),
}


def habits_of(model: str) -> Habits:
    return next((habits for pattern, habits in _HABITS.items() if re.search(pattern, model.lower())), Habits())
