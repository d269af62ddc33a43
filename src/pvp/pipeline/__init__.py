"""Config → checked graph → plan → run. docs/pipeline-internals.md is the map."""
