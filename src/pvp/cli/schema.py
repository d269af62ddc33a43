"""`pvp schema`."""

import json


def schema() -> None:
    """Print the JSON Schema of a config, for editors."""
    from pvp.pipeline.json_schema import config_schema

    print(json.dumps(config_schema(), indent=2))
