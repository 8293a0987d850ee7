"""What starts tasks with nobody there: schedules, changed files and webhooks. Start with `manager.py`."""
