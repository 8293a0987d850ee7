"""The route to the user's files, to processes and to the network.

Start at `machine.py`, the `Host` that tools see. `processes.py` and `keeper.py` run commands; `http.py` is the client.
"""
