"""Types, storage and arithmetic that every layer shares."""
