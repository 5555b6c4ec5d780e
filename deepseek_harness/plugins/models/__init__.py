"""Model adapters, and the policy around requests."""
