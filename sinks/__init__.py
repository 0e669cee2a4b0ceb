"""Where changes end."""
