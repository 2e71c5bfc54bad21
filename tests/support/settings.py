"""The product's settings, pointed at a data directory that belongs to this pytest run."""

import os
import secrets

for name in list(os.environ):
    if name in ("DATABASE_URL", "CELERY_BROKER_URL") or (
        name.startswith("MANYARMS_") and name not in ("MANYARMS_POSTGRES_BIN", "MANYARMS_CACHE_DIR")
    ):
        del os.environ[name]
os.environ["MANYARMS_DATA_DIR"] = f"/tmp/manyarms-test-{secrets.token_hex(6)}"

from manyarms.settings import *  # noqa: E402, F403
from manyarms.settings import DATABASES  # noqa: E402

# Tests' threads seldom hand their connections back.
del DATABASES["default"]["OPTIONS"]["pool"]
BROKER_URL = "memory://"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
# Otherwise each test client lists every static file first.
WHITENOISE_AUTOREFRESH = True
