"""What the ranking policies are built from: a neural network, linear inputs and team draft.

See docs/rankers.md. Only `training` needs the `ml` extra.
"""
