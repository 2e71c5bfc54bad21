"""Example experiments, and simulated visitors who use them through the HTTP API."""
