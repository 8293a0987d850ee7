"""YAML as workflows and eval suites are written in it, with faults that name their line."""
