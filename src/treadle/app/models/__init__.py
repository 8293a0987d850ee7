"""The models that the settings name. Start at `lineups.py`, which opens them, and `outfits.py`, which equips them."""
