import re
from functools import cache
from zoneinfo import available_timezones

from django.core.exceptions import ValidationError
from django.core.validators import validate_email


@cache
def time_zones() -> list[str]:
    return sorted(available_timezones() - {"Factory", "localtime"})


def validate_time_zone(name: str) -> None:
    if name not in time_zones():
        raise ValidationError(f"{name[:64]!r} is not a time zone such as Europe/London.")


def validate_address(address: str) -> None:
    """Check an email address. Django would allow quoted names that a header misreads."""
    validate_email(address)
    if len(address) > 254 or "=?" in address or not re.fullmatch(r"[!#-Z^-~]+", address):
        raise ValidationError("Enter a plain email address, such as name@example.com.")


def clean_address(text: str) -> str:
    address = text.strip().lower()
    try:
        validate_address(address)
    except ValidationError as error:
        raise ValidationError({"email": error}) from None
    return address
