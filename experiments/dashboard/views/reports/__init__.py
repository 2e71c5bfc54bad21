"""Pages for reports, alerts and the outbox."""
