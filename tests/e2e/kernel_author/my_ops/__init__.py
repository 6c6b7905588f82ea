from . import sums

NAME = "first"


def main():
    print(sums.total)
