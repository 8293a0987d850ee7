"""What each model needs, and how it spells each option. Data only, in the form that `models` has in the settings.

Every pattern that matches VENDOR/ID applies, and a later one wins. `profiles.Profile` explains the keys.
"""

from typing import Any

from treadle.core.messages import Json


def field_at(path: str, value: Any) -> Json:
    head, _, rest = path.partition(".")
    return {head: field_at(rest, value) if rest else value}


def one_of(path: str, words: str) -> dict[str, Json]:
    return {word: field_at(path, word) for word in words.split()}


def _on_or_off(on: Json, off: Json | None = None) -> dict[str, Json]:
    """For a model that decides for itself how long to think."""
    return {"adaptive": on, "enabled": on} | ({} if off is None else {"off": off})


def _openai_tool_choice(named: Json | None) -> dict[str, Json]:
    forced: dict[str, Json] = {"any": {"tool_choice": "required"}, "*": {"tool_choice": named}} if named else {}
    return one_of("tool_choice", "auto none") | forced


def _gpt(efforts: str, *, can_stop: bool) -> Json:
    def options(path: str) -> Json:
        off = field_at(path, "none") if can_stop else None
        return {"options": {"effort": one_of(path, efforts), "thinking": _on_or_off({}, off)}}

    return {"responses": options("reasoning.effort"), "chat": options("reasoning_effort")}


_MILLION = 1_000_000
_SAMPLING = ["temperature", "topP", "topK"]
_NO_SAMPLING = dict.fromkeys(_SAMPLING)
_ALL_EFFORTS = "low medium high xhigh max"

_THINKING_ON, _THINKING_OFF = {"thinking": {"type": "enabled"}}, {"thinking": {"type": "disabled"}}
_ADAPTIVE = {"adaptive": {"thinking": {"type": "adaptive"}}}
_BUDGETED = {"enabled": _THINKING_ON, "off": _THINKING_OFF}
_UNFORCED = one_of("tool_choice.type", "auto none")
_CHAT_SCHEMA: Json = {"type": "json_schema", "json_schema": {"name": "answer", "schema": "$"}}
_RESPONSES_SCHEMA = {"type": "json_schema", "name": "answer", "schema": "$"}
_ALL_BUT_GREP = ["Read", "Edit", "Write", "Bash"]  # asked to change code, it greps for what it imagines

_MESSAGES = {
    "defaults": {"maxTokens": 8_192, "thinkingBudget": 8_000, "cache": "5m"},
    "notWhileThinking": [*_SAMPLING, "toolChoice"],
    "options": {
        "effort": one_of("output_config.effort", _ALL_EFFORTS),
        "thinking": _ADAPTIVE | _BUDGETED,
        "thinkingBudget": "thinking.budget_tokens",
        "thinkingDisplay": "thinking.display",
        "maxTokens": "max_tokens",
        "temperature": "temperature",
        "topP": "top_p",
        "topK": "top_k",
        "stopSequences": "stop_sequences",
        "parallelToolCalls": {
            "true": {},
            "false": {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}},
        },
        "toolChoice": one_of("tool_choice.type", "auto none any")
        | {"*": {"tool_choice": {"type": "tool", "name": "$"}}},
        "cache": {"5m": {}, "1h": {}, "off": {}},  # marks among the messages
        "metadata": "metadata",
    },
}
_OPENAI_STYLE = {
    "temperature": "temperature",
    "topP": "top_p",
    "parallelToolCalls": "parallel_tool_calls",
    "cache": {"5m": {}},  # it happens by itself
    "metadata": "metadata",
    "serviceTier": "service_tier",
}
_RESPONSES = {
    "options": _OPENAI_STYLE
    | {
        "effort": "reasoning.effort",
        "thinking": _on_or_off({}, {"reasoning": {"effort": "none"}}),
        "thinkingDisplay": {"summarized": {"reasoning": {"summary": "auto"}}, "omitted": {}},
        "maxTokens": "max_output_tokens",
        "toolChoice": _openai_tool_choice({"type": "function", "name": "$"}),
    }
}
_CHAT = {
    "options": _OPENAI_STYLE
    | {
        "effort": "reasoning_effort",
        "thinking": _on_or_off({}, {"reasoning_effort": "none"}),
        "maxTokens": "max_tokens",
        "topK": "top_k",
        "stopSequences": "stop",
        "toolChoice": _openai_tool_choice({"type": "function", "function": {"name": "$"}}),
        "schemaWithoutTools": {"*": {"response_format": _CHAT_SCHEMA}},  # with tools, many servers could call none
    }
}
_QWEN_TOKENS = {name: f"<|fim_{name}|>" for name in ("prefix", "suffix", "middle")} | {"file": "<|file_sep|>"}
_STARCODER_TOKENS = {name: f"<fim_{name}>" for name in ("prefix", "suffix", "middle")}
_ONLY_OPENAIS = dict.fromkeys(["metadata", "serviceTier"])

QUIRKS: dict[str, Json] = {
    "*": {"messages": _MESSAGES, "responses": _RESPONSES, "chat": _CHAT},
    # Claude
    "anthropic/claude-*": {
        "window": 200_000,
        "takes": ["image", "pdf"],
        "leaksCalls": False,
        "messages": {
            "defaults": {"maxTokens": 32_000},
            "options": {
                "serviceTier": one_of("service_tier", "auto standard_only"),
                "container": "container",
                "citations": {"*": {}},  # a field of each document
                "closedSchema": {"*": {"output_config": {"format": {"type": "json_schema", "schema": "$"}}}},
                "serverTools": {
                    "web_search": {"type": "web_search_20250305", "name": "web_search"},
                    "web_fetch": {"type": "web_fetch_20250910", "name": "web_fetch"},
                    "code_execution": {"type": "code_execution_20250825", "name": "code_execution"},
                },
            },
        },
    },
    "anthropic/claude-*-4-5|anthropic/claude-*-4-5-*": {
        "bindsThinking": False,
        "messages": {"defaults": {"thinking": "enabled"}, "options": {"thinking": _BUDGETED, "effort": None}},
    },
    "anthropic/claude-opus-4-5*": {
        "messages": {"options": {"effort": one_of("output_config.effort", "low medium high")}}
    },
    "anthropic/claude-*-4-[6-9]*|anthropic/claude-*[a-z]-[5-9]|anthropic/claude-*[a-z]-[5-9]-*": {
        "window": _MILLION,
        "messages": {"defaults": {"maxTokens": 64_000, "thinking": "adaptive", "thinkingDisplay": "summarized"}},
    },
    "anthropic/claude-*-4-6*": {
        "messages": {"options": {"effort": one_of("output_config.effort", "low medium high max")}}
    },
    "anthropic/claude-*-4-[7-9]*|anthropic/claude-*[a-z]-5|anthropic/claude-haiku-5-5*": {
        "messages": {
            "notWhileThinking": [],
            "options": _NO_SAMPLING | {"thinking": _ADAPTIVE | {"off": _THINKING_OFF}, "thinkingBudget": None},
        }
    },
    "anthropic/claude-fable-5|anthropic/claude-mythos-5": {"messages": {"options": {"thinking": _ADAPTIVE}}},
    "anthropic/claude-[fmos]*[a-z]-5-[1-9]|anthropic/claude-haiku-5-[6-9]|anthropic/claude-*[a-z]-[6-9]*": {
        "messages": {"options": _NO_SAMPLING | {"thinking": _ADAPTIVE, "thinkingBudget": None, "toolChoice": _UNFORCED}}
    },
    "anthropic/claude-sonnet-5-5": {
        "messages": {"options": {"thinking": _ADAPTIVE | {"off": {"thinking": {"type": "between_tools"}}}}}
    },
    # GPT
    "openai/gpt-[4-9]*|openai/o[1-9]*": {
        "takes": ["image", "pdf"],
        "leaksCalls": False,
        "options": {"session": "prompt_cache_key", "effort": None, "thinking": {"off": {}}, "topK": None},
        "responses": {
            "options": {
                "thinkingDisplay": None,
                "strictSchema": {"*": {"text": {"format": _RESPONSES_SCHEMA | {"strict": True}}}},
                "schema": {"*": {"text": {"format": _RESPONSES_SCHEMA | {"strict": False}}}},
                "cache": {"5m": {}, "1h": {"prompt_cache_retention": "24h"}},
                "serverTools": {
                    "web_search": {"type": "web_search"},
                    "code_execution": {"type": "code_interpreter", "container": {"type": "auto"}},
                },
            }
        },
        "chat": {
            "options": {
                "maxTokens": "max_completion_tokens",
                "metadata": None,  # only for requests that OpenAI is to store
                "strictSchema": {
                    "*": {
                        "response_format": _CHAT_SCHEMA
                        | {"json_schema": _CHAT_SCHEMA["json_schema"] | {"strict": True}}
                    }
                },
                "schema": {"*": {"response_format": _CHAT_SCHEMA}},
            }
        },
    },
    "openai/gpt-[5-9]*|openai/o[1-9]*": {
        "window": 200_000,
        "notWhileThinking": _SAMPLING,
        "defaults": {"thinkingDisplay": "summarized"},
        "options": {"stopSequences": None},
        "responses": {
            "body": {"include": ["reasoning.encrypted_content"]},
            "options": {"thinkingDisplay": {"summarized": {"reasoning": {"summary": "auto"}}, "omitted": {}}},
        },
    },
    "openai/gpt-4.1*|openai/gpt-[5-9]*": {"edits": "patch"},
    "openai/gpt-[5-9]*": {"freeformTools": {"apply_patch": "input"}},
    "openai/o[1-9]*|openai/gpt-5*": _gpt("low medium high", can_stop=False),
    "openai/gpt-5|openai/gpt-5-*": _gpt("minimal low medium high", can_stop=False),
    "openai/gpt-5.1*": _gpt("low medium high", can_stop=True),
    "openai/gpt-5.[2-5]*": _gpt("low medium high xhigh", can_stop=True),
    "openai/gpt-5.[1-4]*": {"responses": {"defaults": {"effort": "medium"}}},  # or it would not think
    "openai/gpt-5*-codex*": _gpt("low medium high", can_stop=False),
    "openai/gpt-5.[2-5]*-pro*": _gpt("medium high xhigh", can_stop=False),
    "openai/gpt-[6-9]*": _gpt(_ALL_EFFORTS, can_stop=False),
    "openai/gpt-5.6*|openai/gpt-6-sol*|openai/gpt-6-luna*|openai/gpt-6.1-terra*": _gpt(_ALL_EFFORTS, can_stop=True),
    "openai/gpt-5.6*|openai/gpt-[6-9]*": {
        "responses": {"options": {"cache": {"5m": {}, "1h": {"prompt_cache_options": {"ttl": "12h"}}}}}
    },
    "openai/gpt-5.[46]*|openai/gpt-[6-9]*": {
        "chat": {
            "defaults": {"thinking": "off"},
            "remark": "On Chat Completions, OpenAI lets this model call tools only without thinking. Use openai/ID.",
        }
    },
    # Open models, wherever they run
    "*/*deepseek*|*/*kimi*": {"needsReasoning": True},
    "*/*kimi*|*/*glm*|*/*gemini*|*/*qwen*": {"plainSchemas": True},
    "*/*gemini*": {"refusedKeywords": ["additionalProperties", "patternProperties", "propertyNames", "pattern", "not"]},
    "*/*qwen*coder*": {"chat": {"fills": ["tokens", "chat"], "fillTokens": _QWEN_TOKENS}},
    "*/*starcoder*": {"chat": {"fills": ["tokens", "chat"], "fillTokens": _STARCODER_TOKENS}},
    "*/*starcoder2*": {"chat": {"fillTokens": {"file": "<file_sep>", "nameInPrefix": True}}},
    # Vendors whose Messages is compatible, but has only some of Anthropic's
    "deepseek/*|qwen/*|kimi/*|glm/*|ollama/*|vllm/*": {
        "bindsThinking": False,
        "chat": {"options": _ONLY_OPENAIS},
        "messages": {
            "defaults": {"maxTokens": 32_000},
            "options": {"thinking": _BUDGETED, "thinkingDisplay": None, "effort": None, "cache": {"5m": {}, "off": {}}},
        },
    },
    "deepseek/*": {
        "window": _MILLION,
        "needsReasoning": True,
        "notWhileThinking": [*_SAMPLING, "toolChoice"],
        "options": {"topK": None, "parallelToolCalls": None},
        "chat": {
            "fills": ["deepseek", "chat"],
            "options": {
                "effort": one_of("reasoning_effort", "low high max"),
                "thinking": _on_or_off(_THINKING_ON, _THINKING_OFF | {"reasoning_effort": None}),
                "schemaWithoutTools": {"*": {"response_format": {"type": "json_object"}}},
            },
        },
        "messages": {"options": {"effort": one_of("output_config.effort", "low high max")}},
    },
    "qwen/*": {
        "plainSchemas": True,
        "notWhileThinking": ["toolChoice"],
        "chat": {
            "defaults": {"parallelToolCalls": True},
            "options": {
                "effort": None,
                "thinking": _on_or_off({"enable_thinking": True}, {"enable_thinking": False, "reasoning_effort": None}),
                "thinkingBudget": "thinking_budget",
            },
        },
    },
    "qwen/qwen3.[5-9]-plus*|qwen/qwen3.[5-9]-flash*|qwen/qwen3.[89]-max*": {
        "window": _MILLION,
        "takes": ["image", "video"],
    },
    "qwen/qwen3.[89]*": {"chat": {"options": {"effort": one_of("reasoning_effort", "low medium xhigh")}}},
    "qwen/*-vl*": {"takes": ["image", "video"]},
    "kimi/*": {
        "window": 262_144,
        "needsReasoning": True,
        "plainSchemas": True,
        "options": _NO_SAMPLING | {"parallelToolCalls": None},
        "chat": {
            "options": {
                "effort": None,
                "thinking": _on_or_off(_THINKING_ON, _THINKING_OFF),
                "toolChoice": _openai_tool_choice(None),
                "session": "prompt_cache_key",
            }
        },
        "messages": {"options": {"toolChoice": _UNFORCED}},
    },
    "kimi/kimi-k2.[5-9]*|kimi/kimi-k[3-9]*": {"takes": ["image", "video"]},
    "kimi/kimi-k2.7*|kimi/kimi-k[3-9]*": {"options": {"thinking": _on_or_off({}), "thinkingBudget": None}},
    "kimi/kimi-k[3-9]*": {
        "window": _MILLION,
        "chat": {"options": {"effort": one_of("reasoning_effort", "low high max")}},
    },
    "glm/*": {
        "plainSchemas": True,
        "options": {"topK": None, "parallelToolCalls": None},
        "chat": {
            "defaults": {"thinking": "enabled"},
            "options": {
                "effort": None,
                "thinking": _on_or_off({"thinking": {"type": "enabled", "clear_thinking": False}}, _THINKING_OFF),
                "toolChoice": one_of("tool_choice", "auto"),
                "schemaWithoutTools": {"*": {"response_format": {"type": "json_object"}}},
            },
        },
    },
    "glm/glm-4.[67]|glm/glm-5|glm/glm-5.[1-9]": {"chat": {"body": {"tool_stream": True}}},  # or a long call is silent
    "glm/glm-5.[2-9]*": {
        "window": _MILLION,
        "chat": {"options": {"effort": one_of("reasoning_effort", "low high max")}},
    },
    "glm/glm-5.3*": {
        "chat": {"options": {"thinking": _on_or_off({"thinking": {"type": "enabled", "clear_thinking": False}})}}
    },
    "glm/glm-*[0-9]v*": {"takes": ["image", "video"]},
    "gemini/*": {
        "window": _MILLION,
        "takes": ["image", "pdf", "audio", "video"],
        "filesAsPictures": True,
        "plainSchemas": True,
        "leaksCalls": False,
        "onForeignCalls": {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}},
        "options": {
            "effort": one_of("reasoning_effort", "low medium high"),
            "thinking": _on_or_off({}),
            **dict.fromkeys(["topK", "metadata", "parallelToolCalls"]),
        },
    },
    "gemini/gemini-2.5-flash*": {"options": {"thinking": _on_or_off({}, {"reasoning_effort": "none"})}},
    "mistral/*": {
        "remark": "Mistral's models are here for tab completion. Its server may refuse an agent's conversation.",
        "options": dict.fromkeys(["effort", "thinking", "serviceTier"]),
        "body": {"stream_options": None},
    },
    "mistral/codestral*": {"fills": ["codestral"]},
    "openrouter/*": {
        "chat": {
            "fills": ["chat"],  # it may put a plain prompt into a chat template
            "options": {
                "effort": "reasoning.effort",
                "thinking": _on_or_off(
                    {"reasoning": {"enabled": True}}, {"reasoning": {"enabled": False, "effort": None}}
                ),
                "thinkingBudget": {"*": {"reasoning": {"max_tokens": "$", "effort": None}}},
                "thinkingDisplay": {"summarized": {}, "omitted": {"reasoning": {"exclude": True}}},
                "session": "session_id",
                "serverTools": {"web_search": {"type": "openrouter:web_search"}},
            },
        }
    },
    "openrouter/anthropic/*": {
        "takes": ["image", "pdf"],
        "leaksCalls": False,
        "chat": {
            "defaults": {"cache": "5m"},
            "options": {
                "cache": {
                    "5m": {"cache_control": {"type": "ephemeral"}},
                    "1h": {"cache_control": {"type": "ephemeral", "ttl": "1h"}},
                    "off": {},
                }
            },
        },
    },
    "openrouter/openai/gpt-[5-9]*": {"takes": ["image", "pdf"], "edits": "patch"},
    "openrouter/google/gemini-*": {"takes": ["image", "pdf", "audio", "video"]},
    # On the user's own machines
    "ollama/*|vllm/*|llamacpp/*|local/*": {
        "window": 32_768,
        "price": {"input": 0, "output": 0},
        "messages": {"defaults": {"maxTokens": 8_192}},
    },
    "ollama/*cloud": {"window": 128_000, "price": None},
    "ollama/*": {
        "options": {"toolChoice": None, "parallelToolCalls": None},
        "chat": {
            "fills": ["ollama", "chat"],
            "options": {"topK": None, "effort": one_of("reasoning_effort", "low medium high")},
        },
    },
    "vllm/*|llamacpp/*|local/*": {
        "chat": {
            "options": {
                "thinking": _on_or_off(
                    {"chat_template_kwargs": {"enable_thinking": True}},
                    {"chat_template_kwargs": {"enable_thinking": False}},
                )
            }
        }
    },
    "llamacpp/*": {"options": _ONLY_OPENAIS, "chat": {"fills": ["infill", "chat"]}},
    "local/*": {
        "chat": {"fills": ["infill", "continuation"]},
        "fillContext": 500,
        "style": "small",
        "tools": ["Read", "Edit", "Write", "Bash", "Grep"],
        "outputLimit": 4_000,
        "window": 16_384,
        "leaksCalls": False,
        "defaults": {"maxTokens": 1_200, "temperature": 0, "thinking": "off"},
        "options": _ONLY_OPENAIS | dict.fromkeys(["effort", "toolChoice", "parallelToolCalls"]),
        "stepsBySchema": True,
        "coaching": {
            "aims": {
                "answer a question": {"tools": ["Read", "Grep", "Bash"], "readsFirst": 1},
                "create a new file": {"tools": _ALL_BUT_GREP, "doneBy": ["Write"]},
                "fix a bug or a failing test": {
                    "tools": ["Read", "Edit", "Bash"],
                    "doneBy": ["Edit"],
                    "readsFirst": 2,
                    "checkedBy": "Bash",
                    "thought": "what_the_wrong_line_does_and_what_it_should_do_instead",
                },
                "change an existing file": {"tools": _ALL_BUT_GREP, "doneBy": ["Edit", "Write"], "readsFirst": 1},
                "run a command": {"tools": ["Read", "Bash"], "doneBy": ["Bash"]},
            },
        },
    },
}
