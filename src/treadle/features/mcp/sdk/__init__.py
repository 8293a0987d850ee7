"""All that needs the official SDK."""

import logging
import warnings

from mcp.shared.exceptions import MCPDeprecationWarning

# With no handler, the SDK's tracebacks would land in the middle of the screen.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())
warnings.filterwarnings("ignore", category=MCPDeprecationWarning)  # older servers are served on purpose
