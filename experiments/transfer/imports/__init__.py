"""Imports a file of impressions as a finished experiment."""
