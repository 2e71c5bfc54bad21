"""The fast path: assignment, decisions and event intake, in front of Django."""
