"""The product's settings, pointed at a data directory that belongs to this pytest run."""

import os
import secrets

from tests.support.site import is_site_setting

for name in filter(is_site_setting, set(os.environ) - {"DJANGO_SETTINGS_MODULE"}):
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
