"""From Python to machine code: targets, an IR emitter, and a cached compiler."""
