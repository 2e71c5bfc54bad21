"""The base of every error about bad input, shared by the SDK, the policies and the site."""


class Refused(Exception):
    """Input that cannot be used, with a message for whoever sent it.

    `field` is a path such as `buckets[1].policy.floor`, or empty if no one field is at fault.
    The API answers with `status`, forms show the message beside the field, and jobs and commands
    print it, so code in between need not catch or convert it.
    """

    status = 400

    # `args` keeps whatever the constructor was given, so every subclass survives pickling.
    def __init__(self, field: str, message: str) -> None:
        self.field = field
        self.message = message

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message
