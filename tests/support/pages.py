"""Fills in the dashboard's forms as a browser would."""

from html.parser import HTMLParser

P = "/p/default"


class Fields(HTMLParser):
    """What a browser would send for a page's fields as they stand."""

    def __init__(self, html):
        super().__init__()
        self.values, self.open = {}, None
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        name = (
            None
            if "disabled" in attrs or "__prefix__" in attrs.get("name", "")
            else attrs.get("name")
        )
        if tag == "input" and name and (attrs["type"] != "checkbox" or "checked" in attrs):
            self.values[name] = attrs.get("value", "on" if "checked" in attrs else "")
        elif tag in ("select", "textarea"):
            self.open = (tag, name)
        elif (
            tag == "option"
            and self.open[1]
            and ("selected" in attrs or self.open[1] not in self.values)
        ):
            self.values[self.open[1]] = attrs["value"]

    def handle_data(self, data):
        if self.open and self.open[0] == "textarea" and self.open[1]:
            self.values[self.open[1]] = data.removeprefix("\n")

    def handle_endtag(self, tag):
        self.open = None if tag in ("select", "textarea") else self.open


def submit(client, path, **changes):
    values = Fields(client.get(P + path).text).values
    return client.post(
        P + path, values | {name.replace("__", "-"): v for name, v in changes.items()}
    )
