"""The failures that a user can act on."""


class InputError(Exception):
    """Something the user gave, or must give, cannot be used. The message is one sentence that names the fix."""


class NotCoveredError(Exception):
    """A claim asks for evidence that the profile, or the recording, does not include."""


class JobError(Exception):
    """Work that ran on another machine failed. The message names its log."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def require_positive(spec: object, *names: str) -> None:
    for name in names:
        value = getattr(spec, name)
        require(value > 0, f"{name} must be above zero, not {value}.")
