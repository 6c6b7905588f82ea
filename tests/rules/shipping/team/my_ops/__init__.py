from my_ops._answer import answer
from tests.rules.shipping.team.common import util


def describe():
    return f"{util.greeting()} {answer}"
