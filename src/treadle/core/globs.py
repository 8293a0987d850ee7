"""Globs as people write them in tools' arguments and in rule files."""

import re
from functools import lru_cache

from treadle.core.errors import ToolError


@lru_cache(maxsize=1024)
def glob_matcher(pattern: str) -> re.Pattern[str]:
    """A pattern with no slash matches at any depth, as in .gitignore."""
    meanings = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    parts, depth = ["" if "/" in pattern else meanings["**/"]], 0
    for token in re.findall(r"\*\*/?|\[[^\]]+\]|\\?.", pattern.removeprefix("./").lstrip("/"), re.DOTALL):
        if token == "{" or (depth and token in ",}"):
            depth += (token == "{") - (token == "}")
            parts.append({"{": "(?:", ",": "|", "}": ")"}[token])
        elif len(token) > 2 and token[0] == "[":  # or the name itself, as in app/[id]/page.tsx
            members = re.sub(r"^!", "^", token[1:-1].replace("\\", r"\\").replace("[", r"\["))
            parts.append(f"(?:[{members}]|{re.escape(token)})")
        else:
            parts.append(meanings.get(token) or re.escape(token[-1]))
    try:
        return re.compile("".join(parts), re.DOTALL)
    except re.error:
        raise ToolError(f"{pattern} is not a glob. Check its braces and brackets, as in src/**/*.{{c,h}}.") from None
