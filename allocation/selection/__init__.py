"""From scores to a slate, with the probability of each choice."""
