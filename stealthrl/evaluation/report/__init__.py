"""An audit in words, pictures and files."""
