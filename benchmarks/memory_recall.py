"""How often the right memory is found for a prompt in other words, and how often one is brought up for nothing.

.venv/bin/python benchmarks/memory_recall.py

It uses the embedding model that is set up. The memories and prompts are made up, and model-labelled.
"""

import asyncio
import os
import tempfile
from pathlib import Path

from treadle.app import settings
from treadle.app.models.embedding import ready_embedder
from treadle.core.memory import Memory
from treadle.core.retrieval import Embedder
from treadle.store.memory.files import FileMemory

PROMPT_FOR = {
    "Deploys go through the blue pipeline, never by hand.": "Ship this to production.",
    "pytest hangs unless Redis is started first.": "Why does the test run never finish?",
    "Invoices are rounded down to whole cents.": "The billing total is off by a penny.",
    "The dev server listens on 8443.": "Which port do I open locally?",
    "Use pnpm, not npm or yarn.": "Install the JavaScript dependencies.",
    "Timestamps are stored in UTC and converted only for display.": "Handle the customer's time zone.",
    "Commit subjects are imperative and under 60 characters.": "Write a git message for this change.",
    "Maria owns the payment gateway and must review changes to it.": "Who should approve my checkout PR?",
    "The vendor API allows 10 requests a second.": "We keep getting 429 rate limit errors.",
    "Files under gen/ come from protoc, so edit the .proto instead.": "Change the generated gRPC stubs.",
    "Passwords are hashed with argon2id.": "How are user credentials stored?",
    "The Docker build needs 8 GB of RAM, or it is killed.": "The container image fails with out of memory.",
    "Feature flags live in LaunchDarkly.": "Turn on the new dashboard toggle for beta users.",
    "Logs must never hold email addresses.": "Add logging of who signed in.",
    "The mobile app still supports Android 9.": "What is the oldest phone OS we target?",
    "Translations are pulled from Crowdin on Mondays.": "更新一下多语言文案",
    "Backups run at 02:00 and are kept for 30 days.": "上周误删的数据还能恢复吗？",
    "数据库迁移必须先在预发环境执行。": "Apply the schema change.",
    "周五下午不发布新版本。": "Can we release on Friday evening?",
    "图片上传前要压缩到 2MB 以内。": "用户头像太大传不上去",
}
UNRELATED = (
    "Rename this variable to something clearer.",
    "Explain what this regular expression matches.",
    "Sort the list in descending order.",
    "Add a docstring to the parser class.",
    "Make the button blue and centre it.",
    "Split this long function in two.",
    "Write a binary search in Rust.",
    "Fix the typo in the README.",
    "把这个循环改成列表推导式",
    "解释一下这个递归函数",
)


async def measure(root: str, embedder: Embedder | None) -> None:
    store = FileMemory(root, embedder=embedder)
    for text in PROMPT_FOR:
        await store.save(Memory(text))
    searched = recalled = 0
    for text, prompt in PROMPT_FOR.items():
        searched += text in [one.text for one in await store.search(prompt, 3)]
        recalled += text in [one.text for one in await store.related(prompt, 4, by_meaning=True)]
    needless = sum([bool(await store.related(prompt, 4, by_meaning=True)) for prompt in UNRELATED])
    print(
        f"{embedder.name if embedder else 'words alone'}: of {len(PROMPT_FOR)}, {searched} in a search's first three "
        f"and {recalled} recalled unasked; {needless} of {len(UNRELATED)} unrelated prompts recalled something"
    )


def main() -> None:
    embedder = ready_embedder(settings.load(Path.cwd(), None, {}, trust=False))
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as project:
        os.environ["TREADLE_HOME"] = home
        for one in dict.fromkeys((None, embedder)):
            asyncio.run(measure(project, one))


if __name__ == "__main__":
    main()
