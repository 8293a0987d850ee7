"""Finds the one part of a request that a provider has refused, so that the run can go on without it."""

import json
import re
from collections.abc import Container, Sequence
from itertools import takewhile

from treadle.core.errors import Part
from treadle.core.media import Kind
from treadle.core.messages import Message, Request, ToolSpec, Turn, attachments_in
from treadle.providers.failures import unescaped

_REASONING = (
    r"signature|bound to a different|encrypted.content|thinking.{0,60}cannot be modified"
    r"|required (following|.reasoning.) item|rs_\w+.{0,20}not found|reasoning\w*.{0,20}(unsupported|not permitted)"
)
_ATTACHMENTS = (
    r"image|picture|\b(pdf|document|file(_data)?)\b|audio|video|\bvision|multi.?modal|media.type|图片|图像|视频|音频"
    r"|content\.type|item type in content|content\W* must be a string"
)
# These name no part, so only a file that has just arrived is suspected.
_VAGUE = r"an invalid argument|invalid API parameter|参数有误|inappropriate content|敏感内容"
_NO_VISION = r"(image|audio) input"  # llama.cpp and Ollama say so with a 500
_FORMAT = (
    r"response_?(format|schema)|output_config(\.format|:)|output.format|text\.format|json_schema|structured.output"
    r"|compiled grammar|too complex for compilation"
)
_TOOL = r"schema|parameters|function.?declarations"
_TOOL_NUMBER = r"(?:.*function.?declarations|tools)[\[.](\d+)"  # Gemini has them all in its tools[0]


def refused_part(status: int, complaint: str, request: Request, takes: Container[Kind]) -> tuple[Part, str] | None:
    """The part that the complaint is about, with the tool's name if it is a tool. None if it names no part."""
    complaint = unescaped(complaint)

    def says(pattern: str) -> bool:
        return bool(re.search(pattern, complaint, re.IGNORECASE))

    def has_files(messages: Sequence[Message]) -> bool:
        return any(one.kind in takes for one in attachments_in(messages))

    if status == 500:
        return ("attachments", "") if says(_NO_VISION) and has_files(request.messages) else None
    if request.output_schema and says(_FORMAT):
        return "format", ""
    if says(_TOOL) and (tool := _culprit(complaint, request.tools)):
        return "tool", tool.name
    if says(_REASONING):
        return "reasoning", ""
    unanswered = list(takewhile(lambda message: isinstance(message, Turn), reversed(request.messages)))
    if (says(_ATTACHMENTS) and has_files(request.messages)) or (says(_VAGUE) and has_files(unanswered)):
        return "attachments", ""
    return None


def _culprit(complaint: str, tools: tuple[ToolSpec, ...]) -> ToolSpec | None:
    """A provider gives its number, its name, or like Moonshot only the path inside its schema."""
    if numbered := re.search(_TOOL_NUMBER, complaint[:2_000], re.IGNORECASE):
        return next(iter(tools[int(numbered[1]) :]), None)
    quoted = set(re.findall(r"(?:function|tool) ['\"`]([\w-]+)", complaint.replace("\\", ""), re.IGNORECASE))
    path = re.findall(r"properties\.([\w$-]+)", complaint)
    suspects = [tool for tool in tools if tool.name in quoted] or [
        tool for tool in tools if path and all(f'"{name}":' in json.dumps(tool.schema) for name in path)
    ]
    return max(suspects, key=lambda tool: len(json.dumps(tool.schema)), default=None)
