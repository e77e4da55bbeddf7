"""Who a speaker's voice belongs to: the first holder of an account, or a further one."""

import unicodedata
from typing import NamedTuple, Self

_SEPARATOR = "\x1f"  # a control code, which no id or name can hold


def folded(name: str) -> str:
    """Without case, accents and outer spaces, which people get wrong when they type an id."""
    letters = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", name).casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter)).strip()


class Person(NamedTuple):
    speaker_id: str
    holder: str | None = None

    @classmethod
    def of(cls, key: str) -> Self:
        speaker_id, _, holder = key.partition(_SEPARATOR)
        return cls(speaker_id, holder or None)

    @property
    def key(self) -> str:
        """What the voice is stored and sealed under, which binds a holder to the account."""
        return f"{self.speaker_id}{_SEPARATOR}{self.holder}" if self.holder else self.speaker_id

    @property
    def all_holders_key(self) -> str:
        """No voice has this key. An erasure under it holds for everyone on the account."""
        return self.speaker_id + _SEPARATOR

    def __str__(self) -> str:
        account = repr(self.speaker_id)
        return f"{self.holder!r} of {account}" if self.holder else account
