# The live experiments of the site that is upgraded. Most fields are left to their defaults on
# purpose: a release that changes a default must still accept the file that made an experiment.
metrics:
  - {key: revenue, kind: sum, event: order, cap: 45}
experiments:
  - key: pricing
    state: running
    name: A fixed split with a clear winner
    arms: [{key: a, payload: {price: 10}}, {key: c, payload: {price: 8}}]
    overrides: {reader-7: c}
    metrics:
      - {key: ctr, kind: ctr, event: click}
      - {saved: revenue, role: guardrail}
      - {key: orders, kind: count, event: order}
      - {key: basket, kind: ratio, numerator: order, denominator: order}
      - {key: median, kind: quantile, event: order}
  - key: headline
    state: running
    arms: &arms [{key: a}, {key: b}, {key: c}]
    buckets:
      - {key: even, share: 0.3, policy: {name: fixed}}
      - {key: bandit, policy: {name: thompson}}
  - key: button
    state: running
    arms: *arms
    planned_units: 300
    buckets: [{key: all, policy: {name: best_arm}}]
  - key: banner
    state: running
    arms: *arms
    layer: {name: page, share: 0.5}
    targeting: {attribute: country, op: eq, value: US}
  - {key: footer, state: running, arms: *arms, layer: {name: page, share: 0.5}, traffic: 0.8}
  - {key: in-process, state: running, arms: *arms, local: true}
  - {key: idea, arms: *arms}
  - key: feed
    state: running
    mode: per_request
    arms: *arms
    metrics:
      - &ctr {key: ctr, kind: ctr, event: click, window_seconds: 3600}
      - {key: clicks, kind: count, event: click, window_seconds: 3600}
      - {key: clicked, kind: conversion, event: click, window_seconds: 3600}
    buckets:
      - {key: bandit, policy: {name: thompson}}
      - {key: contextual, policy: {name: linucb}}
  - key: duel
    state: running
    mode: per_request
    arms: *arms
    metrics: [*ctr]
    buckets: [{key: all, policy: {name: dueling}}]
  - key: search
    state: running
    mode: per_request
    arms: []
    metrics: [*ctr]
    buckets: [{key: all, policy: {name: interleave}}]
  - key: videos
    state: running
    mode: per_request
    arms: []
    metrics: [*ctr]
    buckets:
      - {key: own, share: 0.2, policy: {name: given}}
      - {key: learned, policy: {name: model, embedding: clicks, epsilon: 0}}
  - key: discover
    state: running
    mode: per_request
    arms: []
    embedding: clicks
    metrics: [*ctr, {key: variety, kind: ilad, window_seconds: 3600}]
    buckets:
      - {key: similar, policy: {name: given}, recall: {channels: {embedding: 6, new: 3}}}
      - {key: personal, policy: {name: thompson}, recall: {}}
