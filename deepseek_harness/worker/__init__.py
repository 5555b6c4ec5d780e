"""The small program that touches files and processes for the harness.

It imports nothing else of ours, no asyncio, and little of the standard library (not even `typing`),
so that it starts in a few milliseconds. Its source keeps to Python 3.9, for remote machines.
"""
