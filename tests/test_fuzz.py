"""The fuzz targets, on their seeds and on each input that once failed."""

import pytest
from fuzz import NAMES, as_bytes, target


@pytest.mark.parametrize("name", NAMES)
def test_a_target_passes_on_its_seeds_and_its_finds(name):
    module = target(name)
    for sample in (*module.SEEDS, *module.FINDS):
        module.check(as_bytes(sample))
