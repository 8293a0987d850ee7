"""The protocol itself. A `Connection` speaks it over a `Channel`, of which each transport has one.

The official SDK would weigh 42 MB and take a second to import, so only logins use it.
"""
