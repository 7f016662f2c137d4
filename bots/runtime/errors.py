from shadowpost.common.errors import InputError


class ExpiredActionError(InputError):
    """The object that a button, form or draft refers to no longer exists or is no longer accessible."""


class InvalidCodeError(InputError):
    def __init__(self) -> None:
        super().__init__("That code is wrong, used or expired.", "Ask for a new one.")
