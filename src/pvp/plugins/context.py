"""What a node may know of the run around it."""


class Context:
    """The run, as one instance of a node sees it."""
