"""The ways to use a Session, a folder each. `headless/` is the smallest, and the one to read first.

The modules beside the folders are what several front ends share.
"""
