"""Background tasks: a prompt or a workflow, from the queue to a branch. Start with `manager.py` and `driver.py`."""
