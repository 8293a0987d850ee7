"""Claude Code's plugins: folders of skills, commands, hooks and servers.

`installed.py` finds them and `reading.py` reads one. `treadle plugin add` goes through `fetching.py`, `report.py`
and `installing.py`.
"""
