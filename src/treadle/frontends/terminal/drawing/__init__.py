"""From text and results to styled rows. Nothing here touches the terminal. Start with `text.py`."""
