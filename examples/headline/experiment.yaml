experiments:
  - key: example-headline
    name: Lead story's headline
    state: running
    simulated: true  # Labels it in the dashboard and in emails. Leave this out for real readers.
    arms:
      - {key: plain, payload: Council approves new cycle lanes}
      - {key: question, payload: "Is your street getting a cycle lane?"}
      - {key: number, payload: The 12 streets that are getting cycle lanes}
    buckets:
      # A bandit starves its losers, so a verdict needs some readers kept on the old headline.
      - {key: control, share: 0.3, policy: {name: fixed, weights: {plain: 1}}}
      - {key: bandit, policy: {name: auto}}
    metrics:
      - {key: ctr, kind: ctr, event: click, window_seconds: 3}  # For real readers, 600.
    min_effect: 0.5  # For real readers, about 0.2.
    auto_rollout: {}
    min_duration: 10  # In seconds. For real readers, 600.
