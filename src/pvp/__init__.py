"""Computer-vision pipelines described by a config file."""
