"""Who may do what: projects, members, keys, signing in and the audit log."""
