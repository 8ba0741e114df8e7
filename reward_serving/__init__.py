"""Scorers, their Ray Serve deployments and the client that calls them."""
