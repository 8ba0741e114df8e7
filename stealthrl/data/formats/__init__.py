"""Turns a file of any kind into rows, and leaves what their columns mean to others."""
