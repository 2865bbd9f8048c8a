"""What a server's failure means."""
