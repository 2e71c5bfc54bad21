"""Writes and sends report emails, alerts and webhooks."""
