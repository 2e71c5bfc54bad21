"""A spec names no colours: they are added here, for a page or for an image."""

from dataclasses import dataclass
from typing import Any

Spec = dict[str, Any]

SERIES = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#332288", "#d55e00", "#56b4e9", "#7a7f8f")


@dataclass(frozen=True)
class Theme:
    series: tuple[str, ...]
    background: str
    ink: str
    muted: str
    line: str
    font: str


# SVG resolves the stylesheet's variables, so a page's charts change theme without being redrawn.
PAGE = Theme(
    series=tuple(f"var(--series-{index})" for index in range(len(SERIES))),
    background="transparent",
    ink="var(--ink)",
    muted="var(--muted)",
    line="var(--line)",
    font='"Inter Variable", system-ui, sans-serif',
)
IMAGE = Theme(SERIES, "#ffffff", "#171923", "#5b6072", "#e4e5eb", "Liberation Sans")


def themed(spec: Spec, theme: Theme) -> Spec:
    text = {"labelColor": theme.muted, "titleColor": theme.muted, "titleFontWeight": 500}
    config = {
        "font": theme.font,
        "background": theme.background,
        "view": {"stroke": None},
        "range": {"category": list(theme.series)},
        "mark": {"color": theme.series[0]},
        "rule": {"color": theme.muted},
        "text": {"color": theme.ink, "fontSize": 11},
        "line": {"strokeWidth": 2, "strokeJoin": "round"},
        "title": {"color": theme.ink, "anchor": "start", "fontSize": 13, "fontWeight": 600},
        "axis": {
            **text,
            "labelFontSize": 11,
            "labelPadding": 6,
            "titlePadding": 8,
            "gridColor": theme.line,
            "domain": False,
            "ticks": False,
        },
        "legend": {**text, "orient": "top", "labelFontSize": 12, "symbolType": "circle"},
        "header": text,
    }
    return {"autosize": {"type": "fit", "contains": "padding"}, **spec, "config": config}


def png(spec: Spec, width: int = 560) -> bytes:
    """The chart on white, at twice `width` pixels so that it stays sharp."""
    # It embeds a JavaScript engine, which most processes never need.
    import vl_convert

    image = {**themed(spec, IMAGE), "width": width}
    return vl_convert.vegalite_to_png(image, scale=2, allowed_base_urls=[])
