from tests.support.team import *  # noqa: F403
