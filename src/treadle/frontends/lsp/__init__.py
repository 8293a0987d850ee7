"""`treadle lsp`: tab completion for editors, by the Language Server Protocol."""
