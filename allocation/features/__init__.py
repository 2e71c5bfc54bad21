"""Turns contexts and arms into numbers."""
