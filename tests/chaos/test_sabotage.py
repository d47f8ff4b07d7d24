"""`make sabotage` is too slow for every change, so this checks that its bugs still fit the source."""

from pathlib import Path

import pytest

import rheostat
from tests.chaos.sabotage import BUGS


@pytest.mark.parametrize("name", BUGS)
def test_the_code_that_a_bug_replaces_exists_exactly_once(name):
    source = (Path(rheostat.__file__).parent / BUGS[name].file).read_text()
    assert source.count(BUGS[name].right) == 1
