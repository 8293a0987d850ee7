"""`treadle` with no -p: the terminal app. To follow a message, read running.py, chat.py, feed.py and view.py."""
