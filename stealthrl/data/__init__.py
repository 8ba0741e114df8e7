"""Reading texts, cutting them into parts, and choosing which of them each step trains on."""
