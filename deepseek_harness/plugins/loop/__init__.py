"""The agents service, and the loop that runs their steps."""
