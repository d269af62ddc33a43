"""Readers that turn a model's files into a `Model`. Each is imported when a file of its format is met."""
