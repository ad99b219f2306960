"""Changes to loops that keep their results. Each checks that it does, and none asks whether it pays."""


class Illegal(Exception):
    """The transform does not apply. The message says why, in words that suit `explain`."""
