"""Turns sums into comparisons, health checks, the headline and its advice."""
