"""Where each provider is, and which variables hold its key. Data only."""

from collections.abc import Iterator, Mapping
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

WireName = Literal["messages", "responses", "chat"]


class Service(Struct, frozen=True):
    base_url: str
    url_variable: str = ""
    key_variables: tuple[str, ...] = ()

    def key_variable_in(self, env: Mapping[str, str]) -> str:
        return next((variable for variable in self.key_variables if env.get(variable, "").strip()), "")

    def address_in(self, env: Mapping[str, str]) -> str:
        """The address that a variable puts in the place of `base_url`, if any."""
        return env.get(self.url_variable, "").strip()


class Provider(Service, frozen=True):
    wire: WireName = "chat"
    vendor: str = ""  # whose profiles and prices apply
    default_model: str = ""  # used when this is the first provider with a key
    title: str = ""  # how people know it
    needs_key: bool = True  # at its own address; a server elsewhere never has to
    is_mainland: bool = False


class _Vendor(Struct, frozen=True):
    """A vendor may be up to four providers: NAME, NAME-cn, NAME-anthropic and NAME-cn-anthropic."""

    provider: Provider
    anthropic: str = ""  # the address at which it speaks Messages
    mainland: tuple[str, str] | None = None  # the host in those addresses, and the one to put in its place


_VENDORS = {
    "anthropic": _Vendor(
        Provider(
            "https://api.anthropic.com",
            "ANTHROPIC_BASE_URL",
            ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
            wire="messages",
            default_model="claude-sonnet-5-6",
            title="Claude (Anthropic)",
        )
    ),
    "openai": _Vendor(
        Provider(
            "https://api.openai.com/v1",
            "OPENAI_BASE_URL",
            ("OPENAI_API_KEY",),
            wire="responses",
            default_model="gpt-6.2-sol",
            title="GPT (OpenAI)",
        )
    ),
    "openai-chat": _Vendor(
        Provider("https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",), vendor="openai")
    ),
    "deepseek": _Vendor(
        Provider(
            "https://api.deepseek.com",
            "DEEPSEEK_BASE_URL",
            ("DEEPSEEK_API_KEY",),
            default_model="deepseek-v4-pro",
            title="DeepSeek",
        ),
        anthropic="https://api.deepseek.com/anthropic",
    ),
    "qwen": _Vendor(
        Provider(
            "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
            "QWEN_BASE_URL",
            ("DASHSCOPE_API_KEY",),
            default_model="qwen3.8-max",
            title="Qwen (Alibaba)",
        ),
        anthropic="https://dashscope-intl.aliyuncs.com/apps/anthropic",
        mainland=("dashscope-intl.", "dashscope."),
    ),
    "kimi": _Vendor(
        Provider(
            "https://api.moonshot.ai/v1",
            "KIMI_BASE_URL",
            ("MOONSHOT_API_KEY",),
            default_model="kimi-k3",
            title="Kimi (Moonshot)",
        ),
        anthropic="https://api.moonshot.ai/anthropic",
        mainland=("moonshot.ai", "moonshot.cn"),
    ),
    "glm": _Vendor(
        Provider(
            "https://api.z.ai/api/paas/v4",
            "GLM_BASE_URL",
            ("ZAI_API_KEY", "ZHIPUAI_API_KEY"),
            default_model="glm-5.4",
            title="GLM (Z.ai)",
        ),
        anthropic="https://api.z.ai/api/anthropic",
        mainland=("api.z.ai", "open.bigmodel.cn"),
    ),
    "gemini": _Vendor(
        Provider(
            "https://generativelanguage.googleapis.com/v1beta/openai",
            "GEMINI_BASE_URL",
            ("GEMINI_API_KEY",),
            default_model="gemini-3.8-flash",
            title="Gemini (Google)",
        )
    ),
    "mistral": _Vendor(
        Provider(
            "https://api.mistral.ai/v1", "MISTRAL_BASE_URL", ("MISTRAL_API_KEY",), default_model="codestral-latest"
        )
    ),
    "openrouter": _Vendor(
        Provider("https://openrouter.ai/api/v1", "OPENROUTER_BASE_URL", ("OPENROUTER_API_KEY",)),
        anthropic="https://openrouter.ai/api",
    ),
    "ollama": _Vendor(
        Provider("http://127.0.0.1:11434/v1", "OLLAMA_BASE_URL", ("OLLAMA_API_KEY",), needs_key=False),
        anthropic="http://127.0.0.1:11434",
    ),
    "vllm": _Vendor(
        Provider("http://127.0.0.1:8000/v1", "VLLM_BASE_URL", ("VLLM_API_KEY",), needs_key=False),
        anthropic="http://127.0.0.1:8000",
    ),
    "llamacpp": _Vendor(
        Provider("http://127.0.0.1:8080/v1", "LLAMACPP_BASE_URL", ("LLAMACPP_API_KEY",), needs_key=False)
    ),
}


def _providers_of(name: str, vendor: _Vendor) -> Iterator[tuple[str, Provider]]:
    usual = replace(vendor.provider, vendor=vendor.provider.vendor or name)
    by_suffix = {"": usual}
    if vendor.anthropic:
        variable = usual.url_variable.replace("_BASE", "_ANTHROPIC_BASE")
        by_suffix["-anthropic"] = replace(
            usual, base_url=vendor.anthropic, url_variable=variable, wire="messages", title=""
        )
    for suffix, provider in by_suffix.items():
        yield name + suffix, provider
        if vendor.mainland:
            yield f"{name}-cn{suffix}", _on_the_mainland(provider, vendor.mainland)


def _on_the_mainland(provider: Provider, hosts: tuple[str, str]) -> Provider:
    return replace(
        provider,
        base_url=provider.base_url.replace(*hosts),
        key_variables=provider.key_variables[::-1],  # where there are two, the second is the mainland platform's
        title=f"{provider.title}, mainland China" if provider.title else "",
        is_mainland=True,
    )


PROVIDERS = dict(entry for name, vendor in _VENDORS.items() for entry in _providers_of(name, vendor))
MAIN_PROVIDERS = tuple(_VENDORS)

SEARCH_SERVICES = {
    "searxng": Service("", "SEARXNG_URL"),
    "brave": Service("https://api.search.brave.com", "BRAVE_BASE_URL", ("BRAVE_API_KEY", "BRAVE_SEARCH_API_KEY")),
    "tavily": Service("https://api.tavily.com", "TAVILY_BASE_URL", ("TAVILY_API_KEY",)),
}

KEY_VARIABLES = frozenset(
    name for service in (*PROVIDERS.values(), *SEARCH_SERVICES.values()) for name in service.key_variables
)

ALIASES = {"sonnet": "claude-sonnet-5-6", "opus": "claude-opus-5-6", "haiku": "claude-haiku-5-5"}
