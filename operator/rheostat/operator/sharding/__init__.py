"""Divides the namespaces between operator shards, so that no namespace ever has two writers.

The leader of shard 0 writes the layout (`kube/layout.py`) each time that it renews its Lease. Every shard
reads it every few seconds, and a reading lets it write to its namespaces for two thirds of the Lease's
duration, counted from before it asked. A move has three steps:

1. The coordinator publishes the new division, and keeps the previous one beside it. A shard that reads this
   stops the policies that it loses, and starts those that it gains without scaling for them.
2. The coordinator waits for a whole Lease duration. Every reading of the old layout has then run out, even in
   a shard that is frozen or cut off.
3. The coordinator removes the previous division, and the new shard starts to write.

No two clocks are compared, and no shard has to answer, so a dead shard cannot hold up a move.
"""
