import importlib.resources

from punctuation import COMMA


def greet(name):
    if not name:
        raise ValueError("nobody to greet")
    hello = importlib.resources.files(__name__).joinpath("texts/hello.txt").read_text()
    return hello.strip() + COMMA + name
