"""The private PostgreSQL cluster that runs when DATABASE_URL is not set."""
