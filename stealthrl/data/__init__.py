"""Reading texts, and choosing which of them each step trains on."""
