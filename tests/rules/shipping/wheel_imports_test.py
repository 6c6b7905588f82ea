"""The names that packages get, from the folder `team`, by what a wheel's sources import."""

import pytest
from setup_error import SetupError
from wheel_imports import as_imported


def below_team(name, files, is_declared=False):
    names = [name, "team/" + name]
    return {
        "chosen": name,
        "files": files,
        "folder": "team",
        "is_declared": is_declared,
        "names": names,
    }


@pytest.fixture
def places(tmp_path):
    def of(source, entry_points=(), is_declared=False, more=()):
        files = {}
        for number, name in enumerate(["main.py", "common/util.py", "table.txt", *more]):
            files["site/" + name] = tmp_path / f"{number}.txt"
            files["site/" + name].write_text(source if name == "main.py" else "")
        ambiguous = [below_team("common", ["/util.py"], is_declared), below_team("table.txt", [""])]
        placed = as_imported(files, "site", ambiguous, entry_points)
        return {place.removeprefix("site/") for place in placed} - {"main.py", "table.txt"}

    return of


SHORT, LONG = {"common/util.py"}, {"team/common/util.py", "team/table.txt"}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("", SHORT),
        ("import common.util", SHORT),
        ("import team.commons", SHORT),
        ("{% a template %}", SHORT),
        ("import team.common.util as util", LONG),
        ("def later():\n    from team import common", LONG),
        ("from team.common.util import *", LONG),
        ("import common, team.common", SHORT | LONG),
    ],
)
def test_a_package_has_the_names_that_are_imported_and_data_follows_it(places, source, expected):
    assert places(source) == expected


def test_an_entry_point_counts_as_an_import(places):
    assert places("", ["run = team.common.util:main"]) == LONG


def test_a_package_keeps_the_name_that_its_library_asked_for(places):
    assert places("import team.common", is_declared=True) == SHORT | LONG


def test_two_files_for_one_place_are_refused(places):
    with pytest.raises(SetupError, match=r"would both be team/common/util\.py"):
        places("import team.common", more=["team/common/util.py"])
