"""Secrets that are shown once and stored only as digests."""

import hashlib
import secrets


def new_token() -> str:
    return secrets.token_hex(24)


def digest_of(token: str) -> str:
    # A token has 192 random bits, so a slow hash would add nothing.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
