"""Ray actors that sample, learn and give reference log-probs, with their pools and placement."""
