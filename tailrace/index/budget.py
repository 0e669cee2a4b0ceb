"""Memory that the key indexes of all tables in the process share."""

import threading
import weakref


class Budget:
    """An owner's share is free again when the owner is gone. Safe to share between threads."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._shares = weakref.WeakKeyDictionary[object, int]()
        self._lock = threading.Lock()

    def claim(self, owner: object, amount: int) -> bool:
        """Change the owner's share to this amount, if the others leave that much."""
        with self._lock:
            fits = sum(self._shares.values()) - self._shares.get(owner, 0) + amount <= self.limit
            if fits:
                self._shares[owner] = amount
            return fits
