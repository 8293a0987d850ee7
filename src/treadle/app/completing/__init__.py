"""Tab completion, as `treadle complete` and `treadle lsp` share it. Start at `completer.py`."""
