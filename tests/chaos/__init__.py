"""The chaos run, the soak test, and the limits under a memory cap. docs/chaos.md says how to run them."""
