"""A model server that answers at once, in the shapes that OpenAI sends."""
