"""Named arrays go into a flat vector and come back unchanged."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from pymc_unbiased.core.layout import Field, Layout

SHAPES = st.lists(st.lists(st.integers(0, 3), max_size=3).map(tuple), min_size=1, max_size=4)


def layout_of(shapes):
    return Layout(Field(f"x{number}", shape) for number, shape in enumerate(shapes))


@settings(derandomize=True, deadline=None, max_examples=50)
@given(SHAPES)
def test_flattening_undoes_splitting_in_every_row(shapes):
    layout = layout_of(shapes)
    rows = np.arange(2 * layout.size).reshape(2, layout.size)
    parts = layout.split(rows)
    assert [x.shape for x in parts.values()] == [(2, *shape) for shape in shapes]
    for number, row in enumerate(rows):
        np.testing.assert_array_equal(layout.flatten({k: x[number] for k, x in parts.items()}), row)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(SHAPES)
def test_indices_and_labels_point_to_the_same_elements(shapes):
    layout = layout_of(shapes)
    places = layout.split(np.arange(layout.size))
    backwards = list(places)[::-1]
    expected = [place for name in backwards for place in places[name].flat]
    assert layout.indices(backwards).tolist() == expected
    for name, array in places.items():
        for index, place in np.ndenumerate(array):
            assert layout.label(place) == name + (str(list(index)) if index else "")
