"""Counting the values in JSON text."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from earpiece.wire import body

TEXTS = st.text('a,[]{}"\\ :', max_size=12)
VALUES = st.recursive(
    st.none() | st.integers(0, 99) | TEXTS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXTS, inner, max_size=4),
)


def values_in(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(values_in, inner))


@given(VALUES, st.integers(1, 9), st.sampled_from([None, 1]))
def test_the_count_is_exact_wherever_the_blocks_end(value, block, indent):
    text = json.dumps(value, indent=indent).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(body, "_BLOCK", block)
        assert body.count_values(text, values_in(value)) == values_in(value)


def test_it_stops_soon_after_the_limit():
    assert 1000 < body.count_values(b"[" + b"{}," * 1_000_000, 1000) < 10_000
