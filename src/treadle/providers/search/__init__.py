"""Searches the web, through a search service or a model's provider. `choose.py` picks which."""
