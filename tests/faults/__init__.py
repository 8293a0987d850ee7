"""Whole sessions of the real program under seeded faults. docs/reliability.md says what it holds them to."""
