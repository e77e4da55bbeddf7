"""What is kept on disk about speakers."""
