"""What is known about each provider and model. Data only."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Literal

from msgspec import Struct, field

from treadle.core.messages import Json, Usage


class Provider(Struct, frozen=True):
    wire: Literal["messages", "chat"]
    base_url: str
    url_variable: str
    key_variables: tuple[str, ...]
    default_model: str = ""  # used when this is the first provider with a key
    title: str = ""  # how people know it
    needs_key: bool = True  # at its own address; a server named by `url_variable` never has to

    def has_key_in(self, env: Mapping[str, str]) -> bool:
        return any(env.get(variable, "").strip() for variable in self.key_variables)


class Service(Struct, frozen=True):
    """One that searches the web."""

    base_url: str
    url_variable: str
    key_variables: tuple[str, ...] = ()


class Price(Struct, frozen=True):
    """Dollars per million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    long_prompt: int = 0  # a prompt of more tokens than this costs `long_factor` times as much
    long_factor: float = 1

    def of(self, usage: Usage) -> float:
        fresh = self.input * usage.input_tokens + self.output * usage.output_tokens
        cached = self.cache_read * usage.cache_read_tokens + self.cache_write * usage.cache_write_tokens
        is_long = usage.total_tokens - usage.output_tokens > self.long_prompt
        return (fresh + cached) * (self.long_factor if is_long else 1) / 1e6


class Aim(Struct, frozen=True):
    """A kind of task, and what a small model may do for it."""

    tools: tuple[str, ...]
    done_by: tuple[str, ...] = ()  # it may not answer before one of these has worked
    reads_first: int = 0  # files to read before anything else
    checked_by: str = ""  # the tool that it must use right after the work
    spares: str = ""  # a pattern for the files that it is steered away from editing
    thought: str = "thought"  # what it is asked to think about before the work


class Coaching(Struct, frozen=True):
    """The data for `local/choices.py`."""

    aims: dict[str, Aim] = field(default_factory=dict)  # by the words that the model picks
    file_list: str = r"^Files: (.+?)(?:, \.\.\. .*)?$"  # finds the opening picture among the notes


class Profile(Struct, frozen=True):
    """How to treat one model. The defaults are the careful ones, for a model that is not known."""

    style: str = "full"  # which system prompt and tool descriptions it gets
    tools: tuple[str, ...] | None = None  # the built-in tools that it gets; None is all
    output_limit: int = 50_000  # characters of one tool result
    body: Json = field(default_factory=dict)  # joins every request
    on_every_reply: Json = field(default_factory=dict)  # fields that each replayed reply must have
    on_foreign_calls: Json = field(default_factory=dict)  # fields for a call that another model made
    price: Price | None = None
    window: int = 128_000  # tokens
    sees_pictures: bool = False
    binds_thinking: bool = True  # whether a signed thought is refused once the text before it has changed
    coaching: Coaching = Coaching()


PROVIDERS = {
    "anthropic": Provider(
        "messages",
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        "claude-sonnet-5-6",
        "Claude (Anthropic)",
    ),
    "openai-chat": Provider(
        "chat", "https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",), "gpt-5.5", "GPT (OpenAI)"
    ),
    "deepseek": Provider(
        "chat", "https://api.deepseek.com", "DEEPSEEK_BASE_URL", ("DEEPSEEK_API_KEY",), "deepseek-v4-pro", "DeepSeek"
    ),
    "qwen": Provider(
        "chat",
        "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        "QWEN_BASE_URL",
        ("DASHSCOPE_API_KEY",),
        "qwen3.8-max",
        "Qwen (Alibaba)",
    ),
    "kimi": Provider(
        "chat", "https://api.moonshot.ai/v1", "KIMI_BASE_URL", ("MOONSHOT_API_KEY",), "kimi-k3", "Kimi (Moonshot)"
    ),
    "glm": Provider(
        "chat",
        "https://api.z.ai/api/paas/v4",
        "GLM_BASE_URL",
        ("ZAI_API_KEY", "ZHIPUAI_API_KEY"),
        "glm-5.4",
        "GLM (Z.ai)",
    ),
    "gemini": Provider(
        "chat",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_BASE_URL",
        ("GEMINI_API_KEY",),
        "gemini-3.8-flash",
        "Gemini (Google)",
    ),
    "openrouter": Provider("chat", "https://openrouter.ai/api/v1", "OPENROUTER_BASE_URL", ("OPENROUTER_API_KEY",)),
    "ollama": Provider("chat", "http://127.0.0.1:11434/v1", "OLLAMA_BASE_URL", ("OLLAMA_API_KEY",), needs_key=False),
}

SEARCH_SERVICES = {
    "searxng": Service("", "SEARXNG_URL"),
    "brave": Service("https://api.search.brave.com", "BRAVE_BASE_URL", ("BRAVE_API_KEY", "BRAVE_SEARCH_API_KEY")),
    "tavily": Service("https://api.tavily.com", "TAVILY_BASE_URL", ("TAVILY_API_KEY",)),
}

KEY_VARIABLES = (
    *(name for provider in PROVIDERS.values() for name in provider.key_variables),
    *(name for service in SEARCH_SERVICES.values() for name in service.key_variables),
)

ALIASES = {"sonnet": "claude-sonnet-5-6", "opus": "claude-opus-5-6", "haiku": "claude-haiku-5-5"}

_ALL_BUT_GREP = ("Read", "Edit", "Write", "Bash")  # asked to change code, it greps for what it imagines
_ADAPTIVE = {"max_tokens": 64_000, "thinking": {"type": "adaptive", "display": "summarized"}}
_BUDGETED = {"max_tokens": 32_000, "thinking": {"type": "enabled", "budget_tokens": 8_000}}

_MILLION = 1_000_000
_REASONING_FIELD = {"reasoning_content": ""}
_GLM_THINKING = {"thinking": {"type": "enabled", "clear_thinking": False}}


def _adaptive_claude(price: Price) -> Profile:
    return Profile(body=_ADAPTIVE, price=price, window=_MILLION, sees_pictures=True)


def _budgeted_claude(price: Price) -> Profile:
    return Profile(body=_BUDGETED, price=price, window=200_000, sees_pictures=True, binds_thinking=False)


# By "provider/model"; the first match wins. Prices and windows are from the genai-prices package;
# the 5-6 models, which it lacks, are taken to charge for the cache as 5-5 does.
PROFILES = {
    "anthropic/claude-fable-5-2": _adaptive_claude(Price(8, 40, 0.2, 10)),
    "anthropic/claude-fable-5-1": _adaptive_claude(Price(10, 50, 0.25, 12.5)),
    "anthropic/claude-fable-5": _adaptive_claude(Price(10, 50, 1, 12.5)),
    "anthropic/claude-opus-5-[56]": _adaptive_claude(Price(4, 20, 0.2, 5)),
    "anthropic/claude-opus-5": _adaptive_claude(Price(5, 25, 0.5, 6.25)),
    "anthropic/claude-opus-4-[678]": _adaptive_claude(Price(5, 25, 0.5, 6.25)),
    "anthropic/claude-opus-4-5*": _budgeted_claude(Price(5, 25, 0.5, 6.25)),
    "anthropic/claude-sonnet-5-[56]": _adaptive_claude(Price(2, 10, 0.1, 2.5)),
    "anthropic/claude-sonnet-5": _adaptive_claude(Price(2, 10, 0.2, 2.5)),
    "anthropic/claude-sonnet-4-6": _adaptive_claude(Price(3, 15, 0.3, 3.75)),
    "anthropic/claude-sonnet-4-5*": _budgeted_claude(Price(3, 15, 0.3, 3.75)),
    "anthropic/claude-haiku-5-5": _adaptive_claude(Price(0.1, 0.5, 0.01, 0.125, 100_000, 5)),
    "anthropic/claude-haiku-4-5*": _budgeted_claude(Price(1, 5, 0.1, 1.25)),
    "anthropic/claude-*": Profile(body={"max_tokens": 32_000}, window=200_000, sees_pictures=True),
    "anthropic/*": Profile(body={"max_tokens": 8_192}),
    "openai-chat/gpt-5.[45]": Profile(window=_MILLION, sees_pictures=True),
    "openai-chat/gpt-[56]*": Profile(sees_pictures=True),
    "deepseek/*": Profile(on_every_reply=_REASONING_FIELD, window=_MILLION),
    "kimi/kimi-k3*": Profile(on_every_reply=_REASONING_FIELD, window=_MILLION),
    "kimi/*": Profile(on_every_reply=_REASONING_FIELD, window=262_144),
    "glm/glm-5.[2-9]*": Profile(body=_GLM_THINKING, window=_MILLION),
    "glm/*": Profile(body=_GLM_THINKING),
    "gemini/*": Profile(
        on_foreign_calls={"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}},
        window=_MILLION,
        sees_pictures=True,
    ),
    "local/*": Profile(
        style="small",
        tools=("Read", "Edit", "Write", "Bash", "Grep"),
        output_limit=4_000,
        window=16_384,
        body={"max_tokens": 1_200, "temperature": 0, "chat_template_kwargs": {"enable_thinking": False}},
        price=Price(0, 0, 0, 0),
        coaching=Coaching(
            {
                "answer a question": Aim(("Read", "Grep", "Bash"), reads_first=1),
                "create a new file": Aim(_ALL_BUT_GREP, done_by=("Write",)),
                "fix a bug or a failing test": Aim(
                    ("Read", "Edit", "Bash"),
                    done_by=("Edit",),
                    reads_first=2,
                    checked_by="Bash",
                    spares=r"(^|[/._])(tests?|spec)[/._]|\.md$",
                    thought="what_the_wrong_line_does_and_what_it_should_do_instead",
                ),
                "change an existing file": Aim(_ALL_BUT_GREP, ("Edit", "Write"), reads_first=1),
                "run a command": Aim(("Read", "Bash"), done_by=("Bash",)),
            }
        ),
    ),
    "*": Profile(),
}


def profile_for(provider: str, model_id: str) -> Profile:
    return next(profile for pattern, profile in PROFILES.items() if fnmatchcase(f"{provider}/{model_id}", pattern))
