class NotDelivered(Exception):
    """An attempt failed, and a later one may not. The text is shown to the project's members."""


class Undeliverable(NotDelivered):
    """Trying again would get the same answer."""
