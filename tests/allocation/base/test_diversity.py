from pytest import approx

from allocation.base.diversity import coverage, entropy, gini, list_distance


def test_coverage_counts_live_items_and_can_be_read_at_less_traffic():
    assert coverage([5, 5, 0, 0]) == 0.5
    assert coverage([5, 5, 0, 0], at=1) == approx(0.25)


def test_gini_runs_from_even_to_one_item_taking_all():
    assert (gini([3, 3, 3, 3]), gini([0, 0, 0, 9])) == approx((0, 0.75))


def test_an_item_splits_its_impressions_among_its_categories_or_is_its_own():
    assert entropy([2, 2], [["x", "y"], []]) == approx(1.5)


def test_the_distance_in_a_list_uses_embeddings_where_all_items_have_them():
    categories = {"a": ["x", "y"], "b": ["x"]}
    assert list_distance(["a", "b"], categories) == approx(0.5)
    assert list_distance(["a", "b"], categories, {"a": [1, 0], "b": [0, 2]}) == approx(1)


def test_nothing_shown_gives_no_figure():
    assert [coverage([0]), gini([0]), entropy([0], [[]]), list_distance(["a"], {})] == [None] * 4
