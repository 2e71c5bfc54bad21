"""The dashboard's addresses, a file for each area."""
