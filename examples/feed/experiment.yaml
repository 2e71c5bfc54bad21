experiments:
  - key: example-feed
    name: Feed, in random order
    state: running
    simulated: true  # Labels it in the dashboard and in emails. Leave this out for real readers.
    mode: per_request
    arms: []  # The application's candidates become the arms.
    buckets:
      # Slates drawn at random make the log that the lab can judge any policy on. For real readers,
      # give this bucket a small share, after one with the policy `given` for your own order.
      - {key: random, policy: {name: fixed}}
    metrics:
      - {key: ctr, kind: ctr, event: click, window_seconds: 3}  # For real readers, 600.
