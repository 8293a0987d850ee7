"""The Claude Agent SDK with Treadle as its command."""

import json
import sys
from pathlib import Path

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, ToolResultBlock, UserMessage, query

COMMAND = Path(sys.executable).with_name("treadle")


def options(**fields):
    return ClaudeAgentOptions(cli_path=COMMAND, **fields)


async def ask(prompt, **fields):
    return [message async for message in query(prompt=prompt, options=options(**fields))]


async def turn(client, prompt):
    await client.query(prompt)
    return await rest(client)


async def rest(client):
    messages = [message async for message in client.receive_response()]
    assert isinstance(messages[-1], ResultMessage)
    return messages


async def several(*lines):
    for line in lines:
        yield line


def said(content, **fields):
    return {"type": "user", "message": {"role": "user", "content": content}, **fields}


def of(kind, messages):
    return [message for message in messages if isinstance(message, kind)]


def tool_results(messages):
    blocks = (block for one in of(UserMessage, messages) if isinstance(one.content, list) for block in one.content)
    return [block.content for block in blocks if isinstance(block, ToolResultBlock)]


def logged(home, session_id, kind):
    lines = (home / ".treadle/sessions" / f"{session_id}.jsonl").read_text().splitlines()
    return [event for line in lines if (event := json.loads(line)["event"])["type"] == kind]
