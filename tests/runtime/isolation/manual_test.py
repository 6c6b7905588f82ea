"""The manual's table of what interpreters share has the rows that the programs check."""

from tests.runtime.isolation.all_programs import ROWS
from tests.support.checkout import CHECKOUT


def test_each_row_of_the_manual_has_a_program():
    manual = (CHECKOUT / "docs/serving/host-process.md").read_text()
    table = manual.partition("|---|---|---|\n")[2].partition("\n\n")[0]
    assert {line.split("|")[1].strip() for line in table.splitlines()} == ROWS
