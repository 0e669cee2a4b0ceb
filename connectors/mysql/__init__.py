"""MySQL, through its binlog."""
