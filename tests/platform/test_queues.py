from experiments.tasks import SCHEDULE
from manyarms.celery import app


def test_only_measuring_and_learning_use_the_live_queue():
    app.loader.import_default_modules()
    ours = {name for name in app.tasks if name.startswith("experiments.")}
    live = {name for name in ours if app.amqp.router.route({}, name)["queue"].name == "live"}
    assert ours >= {"experiments.run_job", *(entry["task"] for entry in SCHEDULE.values())}
    assert live == {"experiments.live.absorb"}
