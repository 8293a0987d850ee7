"""Builds each feature of `treadle.features` from the settings, a module each. `app/wiring.py` puts them in order."""
