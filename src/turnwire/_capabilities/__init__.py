"""What is known about models and servers, and the route that follows from it."""
