"""loopwright against its peers, on one scripted task. `infra/bench` runs it."""
