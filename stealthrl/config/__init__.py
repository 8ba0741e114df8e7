"""The config: its schema, and how presets, files and overrides combine."""
