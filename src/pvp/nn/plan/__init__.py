"""From an optimised graph to a plan: where each tensor lives, and which kernels run on what."""
