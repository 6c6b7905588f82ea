"""What a running call gets when its deadline passes, or it is cancelled."""


class CallInterrupted(Exception):
    """Raised inside a call whose deadline has passed, or that has been cancelled.

    The call then has a second to clean up and end.
    """

    __module__ = "torch_deploy"


class Interrupted(BaseException):
    """Follows CallInterrupted, again and again, if the call goes on."""

    __module__ = "torch_deploy"
