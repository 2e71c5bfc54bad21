"""The forms that fit in one card. Their fields are named as the services' own."""

from typing import Any

from django import forms

from experiments.dashboard.forms import fields
from experiments.dashboard.forms.experiment import METHODS
from experiments.dashboard.forms.fields import Form


class Winner(Form):
    winner = forms.ChoiceField(label="Who wins", widget=forms.RadioSelect)
    holdback = fields.Percent(
        0,
        50,
        label="Hold back, %",
        initial=0,
        help_text="They stay on the baseline, so guardrails can still be checked.",
    )

    def __init__(self, *args: Any, choices: list[tuple[str, str]], **options: Any) -> None:
        super().__init__(*args, **options)
        self.fields["winner"].choices = choices  # type: ignore[attr-defined]


class Clone(Form):
    key = forms.CharField(max_length=100, label="Key of the copy")


class Lookup(Form):
    unit = forms.CharField(label="User or device id", strip=False)
    attributes = forms.CharField(
        required=False,
        label="Attributes, as JSON",
        widget=forms.TextInput(attrs={"placeholder": '{"country": "GB"}'}),
    )


class Breakdown(Form):
    metric = forms.ChoiceField()
    by = fields.Words(
        required=True, label="By", initial="day", help_text="One or two attributes, or day."
    )

    def __init__(self, *args: Any, metrics: list[tuple[str, str]], **options: Any) -> None:
        super().__init__(*args, **options)
        self.fields["metric"].choices = metrics  # type: ignore[attr-defined]


class Arm(Form):
    key = forms.CharField(max_length=256, help_text="A key that exists changes that arm.")
    payload = fields.Payload(label="Payload (text or JSON)")
    categories = fields.Words()
    expires_at = fields.Moment(label="Expires")


class Refit(Form):
    bucket = forms.CharField(widget=forms.HiddenInput)
    start_from = forms.CharField(
        required=False,
        label="Start from another model",
        widget=forms.TextInput(attrs={"placeholder": "experiment/bucket"}),
    )


class Plan(Form):
    baseline = fields.Percent(
        1e-4, 99.99, label="Present rate, %", required=False, help_text="Such as your CTR."
    )
    mean = forms.FloatField(
        required=False, label="Or the present mean", help_text="For revenue or watch time."
    )
    deviation = forms.FloatField(required=False, label="And its standard deviation")
    daily_units = forms.FloatField(required=False, label="New users a day")
    planned_days = forms.FloatField(required=False, label="Planned days", initial=14)
    min_effect = fields.Percent(
        0.01, 10_000, required=False, label="Or the smallest change worth finding, %"
    )
    guardrail_rate = fields.Percent(
        1e-4,
        99.99,
        required=False,
        label="A guardrail's present rate, %",
        help_text="Such as orders.",
    )
    guardrail_mean = forms.FloatField(required=False, label="Or its present mean")
    guardrail_deviation = forms.FloatField(required=False, label="And its standard deviation")
    guardrail_margin = fields.Percent(
        0.01, 10_000, required=False, label="Its margin, %", initial=0.1
    )
    confidence = fields.Percent(50, 99.99, label="Confidence, %", initial=0.95)
    arms = forms.IntegerField(label="Groups", initial=2, min_value=2, required=False)
    method = forms.ChoiceField(label="When you may look", choices=METHODS, initial="planned")


class Exclusion(Form):
    unit = forms.CharField(required=False, label="User or device id")
    note = forms.CharField(required=False, max_length=200)


class Holdout(Form):
    key = forms.CharField(max_length=100, initial="holdout")
    share = fields.Percent(0.01, 50, label="Share held out, %", initial=0.05)
    event = forms.CharField(initial="click", help_text="What counts as a conversion.")
    window_seconds = fields.Duration(label="Window", initial=7 * 86400, required=True)
