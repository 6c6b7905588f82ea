import subprocess


def test_a_wheel_that_lacks_a_requirement_fails_its_test():
    result = subprocess.run(
        ["tests/rules/shipping/team/no_numpy_test"], capture_output=True, text=True
    )
    assert result.returncode
    assert "No module named 'numpy'" in result.stderr
    assert "these do not import: my_ops.arrays.\n" in result.stderr
