"""Estimates of each arm's reward, and of their uncertainty, from its feedback."""
