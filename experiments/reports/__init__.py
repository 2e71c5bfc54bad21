"""What the site sends out: report emails, alerts and webhooks, all through one outbox."""
