from datetime import timedelta

import numpy as np
import pytest
from django.utils import timezone

from experiments.core import artifacts
from experiments.models import Project
from experiments.models.embeddings import Artifact, Chunk, Embedding


@pytest.fixture
def trained(tmp_path, monkeypatch, db):
    monkeypatch.setattr(artifacts, "CHUNK_BYTES", 1000)
    (tmp_path / "index").mkdir()
    (tmp_path / "empty").touch()
    np.save(tmp_path / "index/vectors.npy", np.arange(999.0))
    return tmp_path


def test_a_folder_comes_back_whole_and_is_fetched_once(trained, django_assert_num_queries):
    stored = artifacts.store(trained)
    folder = artifacts.folder(stored.pk)
    assert Chunk.objects.filter(artifact=stored).count() == 9
    assert (folder / "empty").read_bytes() == b""
    assert np.array_equal(np.load(folder / "index/vectors.npy", mmap_mode="r"), np.arange(999.0))
    with django_assert_num_queries(0):
        assert artifacts.folder(stored.pk) == folder


def test_only_old_artifacts_that_nothing_holds_are_pruned(trained):
    held, loose, new = (artifacts.store(trained) for _ in range(3))
    project = Project.objects.create(key="shop", name="Shop")
    Embedding.objects.create(project=project, key="a", sequences=held)
    Embedding.objects.create(project=project, key="b")
    Artifact.objects.exclude(pk=new.pk).update(created_at=timezone.now() - timedelta(days=1))
    folders = [artifacts.folder(one.pk) for one in (held, loose, new)]
    mapped = np.load(folders[1] / "index/vectors.npy", mmap_mode="r")

    artifacts.prune()

    assert [folder.exists() for folder in folders] == [True, False, True]
    assert not Chunk.objects.filter(artifact=loose.pk).exists()
    assert mapped[998] == 998
    with pytest.raises(artifacts.Gone):
        artifacts.folder(loose.pk)


def test_an_interrupted_fetch_leaves_no_half_folder(trained):
    stored = artifacts.store(trained)
    Chunk.objects.filter(artifact=stored, start=5000).delete()
    for _ in range(2):
        with pytest.raises(artifacts.Gone):
            artifacts.folder(stored.pk)
