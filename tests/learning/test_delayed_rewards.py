import pytest

from experiments.learning.current import policy_of
from experiments.models import PolicyModel
from experiments.services.measuring import catch_up
from tests.support.logs import HOUR, Run, metric, names


@pytest.mark.parametrize("mode", ["sticky", "per_request"])
def test_a_bandit_prefers_the_better_arm_though_its_orders_come_later(db, time_machine, mode):
    run = Run(
        mode=mode,
        buckets=[{"key": "all", "share": 1, "policy": {"name": "thompson"}}],
        metrics=[metric("conversion", "order", window_seconds=24 * HOUR)],
    )
    for hour in range(10):
        at = hour * HOUR
        time_machine.move_to(run.time(at + 60))
        for arm, delay, orders in (("a", 0, 6), ("b", 6, 12)):
            units = names(f"{arm}{hour}", 20)
            if mode == "sticky":
                run.expose(units, arm, at=at)
            else:
                for unit in units:
                    run.decide(unit, arm, at=at)
            if hour >= delay:
                run.event("order", names(f"{arm}{hour - delay}", orders), at=at + 1, named=True)
        catch_up()

    def weight_of_b():
        run.experiment.refresh_from_db()
        return policy_of(run.experiment, run.experiment.buckets.get()).policy.weights()["b"]

    # So far a has 60 orders and b has 48.
    assert weight_of_b() > 0.95
    PolicyModel.objects.update(stale=True)
    catch_up()
    assert weight_of_b() > 0.95
