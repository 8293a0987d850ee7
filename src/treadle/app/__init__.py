"""Where the parts are put together. Start at `agent.py`, which reads `settings/` and hands them to `wiring.py`.

That builds a session from `safety/`, `features/` and `models/`. The rest loads when it is used, or needs no session.
"""
