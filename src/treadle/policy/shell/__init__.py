"""Works out what a shell command would do. `findings.py` is the way in."""
