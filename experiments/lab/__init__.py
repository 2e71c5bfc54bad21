"""The lab on the site. `options`, `files`, `vowpal` and `charts` need no Django."""
