"""The planner's form. Its fields are named as `PlanSpec`'s."""

from django import forms

from experiments.dashboard.forms import fields
from experiments.dashboard.forms.experiment import METHODS
from experiments.dashboard.forms.fields import Form


class PlanForm(Form):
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
