"""Interval arithmetic, against asking each instant."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmagic._src.readers.intervals import Cover, distinct, enclosing, groups, shares, whole_parts

pytestmark = pytest.mark.pure

SPANS = st.lists(
    st.tuples(st.integers(0, 40), st.integers(0, 15)).map(lambda s: range(s[0], sum(s)))
)


def columns(spans):
    return np.array([s.start for s in spans], np.int64), np.array([s.stop for s in spans], np.int64)


@given(SPANS)
def test_a_cover_is_the_instants_in_any_span(spans):
    instants, cover = set().union(*spans), Cover(*columns(spans))
    assert cover.total == len(instants)
    assert cover.before(np.arange(60)).tolist() == [sum(i < t for i in instants) for t in range(60)]


@given(SPANS)
def test_spans_share_each_instant_equally(spans):
    expected = [sum(1 / sum(t in other for other in spans) for t in span) for span in spans]
    assert shares(*columns(spans)).tolist() == pytest.approx(expected)


@given(st.lists(st.booleans(), max_size=40), st.randoms())
def test_enclosing_finds_the_open_bracket(opens, chance):
    spans, parents, stack = [], [], []
    for time, is_opening in enumerate(opens):
        if is_opening:
            parents.append(stack[-1] if stack else -1)
            stack.append(len(spans))
            spans.append([time, 99 - time])
        elif stack:
            spans[stack.pop()][1] = time
    order = np.array(chance.sample(range(len(spans)), len(spans)), np.int64)
    start, end = np.array(spans, np.int64).reshape(-1, 2)[order].T
    found = enclosing(start, end, np.zeros(len(order), np.int64))
    assert np.append(order, -1)[found].tolist() == [parents[index] for index in order]


@given(st.lists(st.tuples(st.sampled_from([-(2**63), -1, 0, 5, 2**63 - 1]), st.integers(0, 3))))
def test_distinct_numbers_equal_rows_alike(rows):
    first, number = distinct(*np.array(rows, np.int64).reshape(-1, 2).T)
    assert first[number].tolist() == [rows.index(row) for row in rows]


@given(st.lists(st.sampled_from([-1, 0, 3, 2**20])))
def test_groups_keep_their_rows_in_order(keys):
    expected = {key: [i for i, each in enumerate(keys) if each == key] for key in keys}
    assert {key: rows.tolist() for key, rows in groups(np.array(keys, np.int64))} == expected


@given(st.lists(st.floats(0.01, 1e9), min_size=1))
def test_whole_parts_add_up_and_stay_close(amounts):
    parts = whole_parts(np.array(amounts), round(sum(amounts)))
    assert parts.sum() == round(sum(amounts))
    assert parts.tolist() == pytest.approx(amounts, abs=1.5)
