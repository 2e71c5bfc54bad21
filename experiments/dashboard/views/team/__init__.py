"""Pages for signing in, members, keys and the project."""
