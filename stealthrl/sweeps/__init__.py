"""Sweeps: what one is, its folder, and the report that sets its runs side by side."""
