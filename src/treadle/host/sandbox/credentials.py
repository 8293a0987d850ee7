"""Where people keep their credentials."""

import re

from treadle.core.encoding import decode
from treadle.core.secrets import Redactor
from treadle.host.folders import without_waiting

IN_HOME = """.ssh .gnupg .aws .azure .kube .oci .aliyun .tccli .ossutilconfig .s3cfg .boto .netrc .git-credentials
.pypirc .pgpass .my.cnf .mylogin.cnf .vault-token .password-store .env .docker/config.json .cargo/credentials
.cargo/credentials.toml .gem/credentials .terraform.d/credentials.tfrc.json .config/gh .config/glab-cli .config/gcloud
.config/git/credentials .config/rclone .config/op .config/sops .config/github-copilot .config/pypoetry/auth.toml
.cache/huggingface/token .cache/huggingface/stored_tokens .local/share/keyrings .local/share/opencode .claude.json
.claude/.credentials.json .claude/projects .codex .gemini .qwen .kimi .pi .bash_history .zsh_history .mozilla
.local/share/uv/credentials .config/google-chrome .config/chromium Library/Keychains Library/Cookies""".split()  # noqa: SIM905
ELSEWHERE = ["/etc/shadow", "/etc/gshadow", "/etc/ssl/private", "/run/secrets"]
SUSPECTS = """.bashrc .bash_profile .profile .zshrc .zshenv .zprofile .config/fish/config.fish .npmrc .yarnrc.yml
.m2/settings.xml .gradle/gradle.properties""".split()  # noqa: SIM905
"""Tools need these, so each is hidden only if it holds a secret."""

STARTUP_FILES = """.bashrc .bash_profile .bash_login .profile .zshrc .zshenv .zprofile .config/fish .gitconfig
.config/git .config/autostart .config/systemd""".split()  # noqa: SIM905
"""They run what they say, with no sandbox. That matters if the home folder is part of the project."""

SECRET_LINE = (
    r"""(?i)(token|secret|password|(api|_)key|_auth)["']?[ \t]*[=:> ][ \t]*["']?(?=[\w+/=.-]*\d)[\w+/=.-]{12,}"""
    r"|<password>[^$<]"
)


def credential_paths(home: str) -> tuple[str, ...]:
    return (*(f"{home}/{name}" for name in IN_HOME), *ELSEWHERE)


def small_text(path: str) -> str:
    """Nothing, if it cannot be read."""
    try:
        with open(path, "rb", 0, opener=without_waiting) as file:
            return decode(file.read(1_000_000) or b"")
    except OSError:
        return ""


def holds_a_secret(path: str, redactor: Redactor) -> bool:
    text = small_text(path)
    return redactor.redact(text) != text or re.search(SECRET_LINE, text) is not None
