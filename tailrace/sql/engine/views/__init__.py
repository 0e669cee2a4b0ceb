"""Views: what is stored of one, and how a query reads it with its owner's rights."""
