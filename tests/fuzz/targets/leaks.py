"""Calls that a server has left in the text of a reply."""

from fuzz import text_of
from fuzz.replies import ODD_VALUES, check_logged
from treadle.core.messages import Reply, Text, ToolSpec, Usage
from treadle.providers.wires.leaks import with_leaked_calls

_TOOLS = [ToolSpec("Read", "", {"properties": {"path": {"type": "string"}, "limit": {"type": "integer"}}})]
SEEDS = [
    'So.\n<tool_call>{"name":"Read","arguments":{"path":"a"}}</tool_call>',
    "<tool_call>Read<arg_key>limit</arg_key><arg_value>1</arg_value></tool_call>",
    "`a`\n<function=Read><parameter=limit>\n[1]\n</parameter></function>",
    '<｜DSML｜calls><｜DSML｜invoke name="Read"><｜DSML｜parameter name="path">a</｜DSML｜parameter></｜DSML｜invoke>',
    '<|tool_call_begin|>functions.Read:0<|tool_call_argument_begin|>{"path":"a"}<|tool_call_end|>',
]
WORDS = ["```\n", "~~~", "<tool_call>", "</tool_call>", "<|tool_sep|>", "<|tool_calls_end|>", "NaN", "1e999"]
FINDS = [SEEDS[2].replace("[1]", value) for value in ODD_VALUES]


def check(data):
    before = Reply("m", (Text(text_of(data)),), "end", Usage())
    after = with_leaked_calls(before, _TOOLS)
    assert before.text.startswith(after.text) if after.calls else after == before
    check_logged(after)
