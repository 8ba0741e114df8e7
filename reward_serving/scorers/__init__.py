"""Scorers as plain Python. Each turns pairs of source and text into raw measures."""
