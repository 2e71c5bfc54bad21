"""What is believed of each arm's reward, from its feedback."""
