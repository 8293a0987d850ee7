"""What Claude Code's flags and its Agent SDK ask for, in Treadle's terms. Nothing here loads for a plain run.

Start at `agent.py`.
"""
