import gc

import pytest

from jaxmagic._src.readers.garbage import collections_paused

pytestmark = pytest.mark.pure


def test_the_collector_is_left_as_it_was_found():
    with collections_paused():
        with collections_paused():
            pass
        assert not gc.isenabled()
    assert gc.isenabled()


def test_an_interrupt_turns_the_collector_back_on():
    with pytest.raises(KeyboardInterrupt), collections_paused():
        raise KeyboardInterrupt
    assert gc.isenabled()
