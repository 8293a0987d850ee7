"""Filling in the middle, in each model's own way."""
