"""What every layer uses: SQL helpers, errors, the audit log, jobs, the outbox and formats."""
