import itertools
import time

import pytest

from airflow_compass.read_ahead import read_ahead


@pytest.mark.parametrize("count", [0, 1, 200_000])
def test_every_item_comes_once_and_in_order(count):
    assert list(read_ahead(range(count))) == list(range(count))


def test_an_error_comes_after_the_items_before_it():
    items = read_ahead(map(int, ["1", "2", "three", "4"]))
    assert [next(items), next(items)] == [1, 2]
    with pytest.raises(ValueError, match="three"):
        next(items)


def test_an_item_that_is_slow_to_make_is_passed_on_before_the_next_is_made():
    made = []

    def slow_items():
        for number in itertools.count():
            time.sleep(0.005)
            made.append(number)
            yield number

    assert list(itertools.islice(read_ahead(slow_items()), 3)) == made == [0, 1, 2]
