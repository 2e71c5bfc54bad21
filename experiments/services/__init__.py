"""Every change to an experiment. The API, the dashboard and the workers all come here."""
