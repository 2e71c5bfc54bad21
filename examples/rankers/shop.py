"""The application: three rankers of its own, and the three calls that it makes to Manyarms."""

from manyarms_sdk import Client

EXPERIMENT = "example-rankers"
SLOTS = 4
# Each item's genre, newest first.
GENRE = {
    f"{genre}-{number}": genre
    for batch in (0, 2, 4)
    for genre in ("crime", "history", "science", "travel")
    for number in (batch, batch + 1)
}


def newest(unread: list[str], taste: str) -> list[str]:
    return unread[:SLOTS]


def favourite(unread: list[str], taste: str) -> list[str]:
    return sorted(unread, key=lambda book: GENRE[book] != taste)[:SLOTS]


def blended(unread: list[str], taste: str) -> list[str]:
    others = {GENRE[book]: book for book in unread if GENRE[book] != taste}
    return [*favourite(unread, taste)[:2], *others.values()][:SLOTS]


RANKERS = {"newest": newest, "favourite": favourite, "blended": blended}


def home_page(client: Client, user: str, taste: str, owned: list[str]) -> list[str]:
    arm = client.assign(EXPERIMENT, user, {"taste": taste}, default="newest").arm
    books = RANKERS[arm]([book for book in GENRE if book not in owned], taste)
    client.track("impression", user, experiment=EXPERIMENT, items=books)
    return books


def book_page(client: Client, user: str, book: str) -> None:
    client.track("click", user, experiment=EXPERIMENT, item=book)
