"""The client that the official MCP conformance suite drives: a session that finds each tool and calls it."""

import asyncio
import json
import os
import re
import sys
import tempfile

from treadle import Agent
from treadle.testing import ScriptedModel, call

ARGUMENTS = {"mcp__suite__add_numbers": {"a": 2, "b": 3}}


def oauth_for(scenario, given):
    """What a user of such a server would put in its entry."""
    oauth = {
        "clientId": given.get("client_id"),
        "clientSecret": given.get("client_secret"),
        "privateKey": given.get("private_key_pem"),
        "algorithm": given.get("signing_algorithm"),
    }
    if "client-credentials" in scenario:
        oauth["grant"] = "client_credentials"
    if "cimd" in scenario:
        oauth["clientMetadataUrl"] = "https://conformance-test.local/client-metadata.json"
    if "idp_id_token" in given:
        names = {"tokenEndpoint": "idp_token_endpoint", "clientId": "idp_client_id", "idToken": "idp_id_token"}
        oauth["identityProvider"] = {ours: given[theirs] for ours, theirs in names.items()}
    return oauth


def call_each_tool(request):
    if calls := json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}")).get("toolCalls"):
        return [call(f"mcp__suite__{one['name']}", **one["arguments"]) for one in calls]
    names = re.findall(r"(?m)^(mcp__suite__[\w-]+):", request.results[0].text)
    return [call(name, **ARGUMENTS.get(name, {})) for name in names] or "It has no tools."


async def main(url):
    given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    entry = {"type": "http", "url": url, "oauth": oauth_for(os.environ["MCP_CONFORMANCE_SCENARIO"], given)}
    model = ScriptedModel([call("ToolSearch", query="mcp__suite", max_results=50), call_each_tool, "Done."])
    agent = Agent(
        model,
        mcp_config={"mcpServers": {"suite": entry}},
        allowed_tools="mcp__suite",
        ask=lambda question: question.options[0],  # yes to a login, and the default of each field
    )
    async with agent.session() as session:
        while "starting" in (state := str(await session.command("mcp"))):  # which waits only for a few seconds
            pass
        if "needs a login" in state:
            await session.command("mcp", "login suite")
        await session.run("Try each tool.")
        print(await session.command("mcp", "suite"), *model.results, sep="\n")


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    os.environ.update(HOME=folder, TREADLE_HOME=folder, BROWSER="curl --silent --location --output /dev/null %s")
    asyncio.run(main(sys.argv[-1]))
