"""`treadle lsp`: tab completion for editors, by the Language Server Protocol. Start with `server.py`."""
