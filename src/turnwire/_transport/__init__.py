"""Moving bytes, framing them, and deciding what a failure means."""
