"""What Treadle keeps on disk, under the folders of `home.py`. Start at `sessions.py`, and `log.py` for one session."""
