"""Turns labelled texts into sets that a detector cannot tell apart by length, layout or memory."""
