"""`treadle serve`: sessions over HTTP. `running.py` starts it, and `service.py` wires its parts together.

To follow a request, read `dispatch.py`, `routes/sessions.py`, `hub.py` and `served.py`.
"""
