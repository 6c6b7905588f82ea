"""A small package to ship."""

import importlib.resources


def greeting():
    return (importlib.resources.files(__name__) / "données é" / "a greeting.txt").read_text()


def main():
    from demo.native import _answer

    print(greeting().strip(), _answer.answer)
