"""Data in and out: imported logs, item files and exports."""
