"""Front ends. Each drives the agents service and shows session events. None has rules."""
