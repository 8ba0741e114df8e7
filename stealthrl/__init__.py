"""The library: everything that needs neither Ray nor vLLM."""
