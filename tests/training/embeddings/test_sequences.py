from datetime import UTC, datetime

from experiments.core import sql
from experiments.models import Exclusion, Project
from experiments.training import sequences


def log(project, unit, second, item, name="click", arm=None):
    sql.execute(
        """INSERT INTO event (project_id, unit, at, name, item, arm)
        VALUES (%(project)s, %(unit)s, to_timestamp(%(second)s), %(name)s, %(item)s, %(arm)s)""",
        locals() | {"project": project.pk},
    )


def read(project_id, names=("click",), *span, **limit):
    return sequences.Sequences.of(sequences.events_of(project_id, names, *span, **limit))


def lists(found):
    spans = zip(found.units, found.offsets, found.offsets[1:], strict=False)
    return {unit: [found.keys[i] for i in found.items[start:end]] for unit, start, end in spans}


def test_sequences_are_in_time_order_with_aliases_merged(db):
    project, other = (Project.objects.create(key=key, name=key) for key in ("shop", "other"))
    assert lists(read(project.pk)) == {}
    log(project, "ann", 30, 'a "b",\nc')
    log(project, "phone", 10, "007")
    log(project, "ann", 20, None, arm="新闻")
    log(project, "bob", 5, "z")
    log(project, "bob", 5, "007")
    log(project, "bob", 6, "seen", name="view")
    log(project, "bob", 7, None)
    log(project, "bot", 8, "z")
    log(other, "ann", 9, "elsewhere")
    sql.execute(f"INSERT INTO alias VALUES ({project.pk}, 'phone', 'ann')")
    Exclusion.objects.create(project=project, unit="bot")

    found = read(project.pk)

    assert lists(found) == {"ann": ["007", "新闻", 'a "b",\nc'], "bob": ["z", "007"]}
    assert found.times.tolist() == [10, 20, 30, 5, 5]
    assert lists(read(project.pk, limit=1)) == {"ann": ['a "b",\nc']}
    since, until = (datetime.fromtimestamp(second, UTC) for second in (6, 20))
    found = read(project.pk, ["click", "view"], since, until)
    assert lists(found) == {"ann": ["007"], "bob": ["seen"]}
