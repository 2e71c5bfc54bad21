"""Django's PostgreSQL backend, made to recover quickly from an outage."""
