"""A grid of policies over an experiment's log, archive included, shared among the executors."""

import pickle
from functools import partial

from django.utils import timezone

from allocation.lab import ReplayReport, grid
from experiments.lab.options import ExperimentReplay
from experiments.lab.sources import source_of
from experiments.lab.work import joined, pace_of
from experiments.logs import spans
from experiments.models import Experiment
from experiments.spark import executors
from experiments.spark.workspace import Workspace
from manyarms_sdk.errors import Refused


def replay(space: Workspace, experiment: Experiment, options: ExperimentReplay) -> ReplayReport:
    specs = grid(*options.policies)
    source = source_of(experiment, options.bucket, timezone.now())
    params = source.params
    if experiment.sticky:
        space.copy("exposure", "phase_id + 0 = %(phase)s", params)
        space.copy("unit_value", "series_id = %(series)s", params)
    else:
        archived = spans.missing(experiment.run_phases().filter(rollout=None)).filter(
            log="decision"
        )
        space.copy("showing", "series_id = %(series)s", params)
        space.copy("decision", "phase_id = %(phase)s", params, archived)
    rows = space.select(source.query, params)
    columns = [str(number) for number in range(len(rows.columns))]
    folder = space.save(rows.toDF(*columns))
    # A policy learns as it goes, so the grid is divided and the log is not.
    context = space.spark.sparkContext
    count = min(len(specs), context.defaultParallelism)
    shares = context.parallelize([specs[number::count] for number in range(count)], count)
    # Pickled apart, since its metric can be loaded only once Django is set up.
    work = partial(executors.replay_share, pickle.dumps(source), folder, columns, pace_of(options))
    reports = []
    for found in shares.map(work).collect():
        if isinstance(found, Refused):
            raise found
        reports.append(found)
    return joined(specs, reports)
