"""What the model may do, and for how long."""
