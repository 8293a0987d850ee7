"""The index of a project: its words, symbols and meanings."""
