"""Other people's programs as clients of Tailrace."""
