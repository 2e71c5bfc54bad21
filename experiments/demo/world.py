"""What the simulated visitors like. The platform is never told, and has to find it out."""

# Headline: its text and its chance of a click.
HEADLINES = {
    "plain": ("City council approves new cycle lanes", 0.12),
    "question": ("Would you cycle to work if it felt safe?", 0.16),
    "number": ("Five streets that will change this spring", 0.32),
    "quote": ("‘A quieter city’: cycle lanes get the go-ahead", 0.10),
}

TOPICS = ("sport", "politics", "science", "culture", "travel", "food")
# Story: its topic and its chance of a click. Several are nearly as good as the best.
STORIES = {
    f"{topic}-{number + 1}": (topic, 0.16 - 0.004 * place - 0.03 * number)
    for number in range(4)
    for place, topic in enumerate(TOPICS)
}

# Checkout: the chance of an order, the typical order, and the typical load time in ms.
CHECKOUTS = {"three-steps": (0.20, 42.0, 310.0), "one-page": (0.25, 42.0, 300.0)}

# Each kind of reader has a favourite topic.
READERS = {"commuter": "politics", "student": "science", "fan": "sport", "weekender": "travel"}
FAVOURITE_RATE, OTHER_RATE = 0.25, 0.04

# The archive of articles. Each browser follows one subject.
SUBJECTS = {
    "sport": ("football", "cycling", "tennis", "rowing"),
    "politics": ("housing", "elections", "tax", "transport"),
    "science": ("astronomy", "genetics", "climate", "robotics"),
    "culture": ("cinema", "jazz", "poetry", "theatre"),
    "travel": ("islands", "railways", "hiking", "camping"),
    "food": ("baking", "noodles", "coffee", "pickling"),
}
ANGLES = (
    *("{} explained", "{} today", "{} abroad", "{} revisited", "{} myths"),
    *("Understanding {}", "Rethinking {}", "Beyond {}", "Why {}?", "Inside {}"),
)
ARTICLES = [
    {
        "key": f"{subject}-{number}",
        "title": angle.format(subject).capitalize(),
        "categories": [topic],
        "tags": [subject],
    }
    for number, angle in enumerate(ANGLES, 1)
    for topic, subjects in SUBJECTS.items()
    for subject in subjects
]
TOPIC_OF = {subject: topic for topic, subjects in SUBJECTS.items() for subject in subjects}
SUBJECT_RATE, TOPIC_RATE, STRAY_RATE = 0.5, 0.2, 0.01

# How often each slot of a list is looked at.
ATTENTION = (1.0, 0.8, 0.6)
