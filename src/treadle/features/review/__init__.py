"""Code review: a diff is split, read from three angles, and each finding is put to a second reader.

Start at `panel.py`.
"""
