"""The three formats in which models are spoken to. Each has a module for its requests, and one for its streams."""
