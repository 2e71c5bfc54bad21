import pytest
from django.utils import timezone

from experiments.rollup.waiting import TURNS_PER_ROUND, waiting_phases
from experiments.services.measuring import absorb, catch_up
from tests.support.logs import Run


@pytest.mark.django_db
def test_a_bandit_is_in_every_round_while_other_experiments_take_turns():
    tests = [Run(f"test-{number}") for number in range(TURNS_PER_ROUND + 2)]
    bandit = Run("bandit", buckets=[{"key": "all", "policy": {"name": "thompson"}}])
    catch_up()
    for run in (*tests, bandit):
        run.expose("ana", "a")
    *others, learner = [run.experiment.phase_id for run in (*tests, bandit)]
    assert waiting_phases(timezone.now(), paced=True) == [learner, *others[:TURNS_PER_ROUND]]
    absorb(0, paced=True)
    tests[0].expose("ben", "a")
    left = [pk for pk in waiting_phases(timezone.now()) if pk != learner]
    assert left == [*others[TURNS_PER_ROUND:], others[0]]
