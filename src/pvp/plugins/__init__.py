"""Turns users' code into nodes. Every kind of node meets the contract in `contract.py`."""
