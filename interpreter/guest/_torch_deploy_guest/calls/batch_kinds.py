"""What this interpreter has learnt of each kind of batch.

A kind is a function, its Pad, and all that its calls must have in common to share a batch.
"""

import functools

from _torch_deploy_guest.calls.splitting import Layout


class Kind:
    def __init__(self) -> None:
        self.layout = Layout()
        # Whether padding has been seen to change an answer.
        self.must_run_apart = False
        # The most that the checks have covered: the padded length, and the padding's share of it.
        self._length, self._share, self._has_odd_length = -1, 0.0, False

    def lengths_to_check(self, lengths: list[int]) -> list[int]:
        """Those of a batch's lengths that go well beyond what has been checked.

        A little padding may hide in the rounding, a model may treat long inputs otherwise, and one
        that pools neighbouring positions may be right for even lengths only.
        """
        shortest, longest = min(lengths), max(lengths)
        is_new = longest > 2 * self._length or _share_of(shortest, longest) > 2 * self._share
        odd = [] if self._has_odd_length else [n for n in lengths if n % 2 and n < longest]
        return sorted({*[shortest] * is_new, *sorted(odd)[:1]})

    def note_checked(self, length: int, padded_length: int) -> None:
        self._length = max(self._length, padded_length)
        self._share = max(self._share, _share_of(length, padded_length))
        self._has_odd_length |= length % 2 == 1 and length < padded_length


def _share_of(length: int, padded_length: int) -> float:
    return (padded_length - length) / (padded_length or 1)


def kind_of(description: object) -> Kind:
    """Only a hash of the description is kept, since it holds the bytes of callers' options."""
    return _kind_with_hash(hash(repr(description)))


@functools.lru_cache(maxsize=4096)
def _kind_with_hash(number: int) -> Kind:
    return Kind()
