import subprocess


def test_the_program_prints_the_norm() -> None:
    assert subprocess.check_output(["server/norm"], text=True) == "5\n"
