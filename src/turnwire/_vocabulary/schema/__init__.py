"""Users' types and schemas: describing them to a model, and checking what it writes."""
