"""`treadle acp`: sessions inside an editor, by the Agent Client Protocol."""
