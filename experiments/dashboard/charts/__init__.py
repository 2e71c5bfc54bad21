"""Charts as Vega-Lite specs, for pages and emails alike."""
