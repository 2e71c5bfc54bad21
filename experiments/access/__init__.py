"""Tokens and validators for the models. Released migrations name these addresses."""
