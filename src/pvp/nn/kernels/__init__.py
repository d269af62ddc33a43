"""Kernel generators. Each is written once, for any vector width."""
