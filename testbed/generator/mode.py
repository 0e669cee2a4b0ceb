"""What a seed may do. A re-read hides faults in decoding, so some seeds do only what must need none."""

from enum import StrEnum


class HistoryMode(StrEnum):
    OFF = "no history"
    ON = "history"
    LATE = "history after the first sync"

    @classmethod
    def of(cls, seed: int) -> "HistoryMode":
        return (cls.OFF, cls.ON, cls.ON, cls.ON, cls.LATE)[seed % 5]


class Mode(StrEnum):
    PLAIN = "plain writes"
    CHEAP = "cheap column changes"
    DISGUISED = "writes that the log disguises"
    ANYTHING = "anything"

    @classmethod
    def of(cls, seed: int) -> "Mode":
        return (cls.ANYTHING, cls.CHEAP, cls.DISGUISED, cls.ANYTHING, cls.PLAIN, cls.ANYTHING)[seed % 6]

    @property
    def may_reread(self) -> bool:
        return self in (Mode.DISGUISED, Mode.ANYTHING)
