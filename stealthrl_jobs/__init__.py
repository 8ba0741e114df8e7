"""What a user runs or submits. Wiring only."""
