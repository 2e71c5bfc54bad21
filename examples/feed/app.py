"""The application: it offers stories, shows those that Manyarms picks, and reports the clicks."""

from manyarms_sdk import Client, Decision

TOPICS = ("business", "culture", "sport")
TOPIC = {f"{topic}-{number}": topic for number in range(3) for topic in TOPICS}


def feed(client: Client, experiment: str, user: str, came_from: str, device: str) -> Decision:
    return client.decide(
        experiment,
        user,
        context={"came_from": came_from, "device": device},
        candidates=[{"key": story, "categories": [topic]} for story, topic in TOPIC.items()],
        count=3,
    )


def story_page(client: Client, user: str, decision_id: str | None, story: str) -> None:
    client.reward(decision_id, user, story)
