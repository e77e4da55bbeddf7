"""What speaks against a call apart from its voice, and what that does to an accept."""

from dataclasses import dataclass

REPLAY = "replay"
REPEATED_ATTEMPTS = "repeated_attempts"
VOICE_ON_OTHER_ACCOUNTS = "voice_on_other_accounts"
OWN_RISKS = (REPLAY, REPEATED_ATTEMPTS, VOICE_ON_OTHER_ACCOUNTS)
"""Any other name is the site's, for what another system has found."""

MOST_LOOKS = 40
"""Nor can one call try voices without end. An unaccepted caller takes half an hour to get here."""

_POWER = 1.5  # 1 + 1/2^1.5 + 1/3^1.5 + ... is 2.6, however long it goes on


@dataclass(frozen=True)
class Attempts:
    """The other calls on the claimed account that have lately failed."""

    failed: int = 0
    are_too_many: bool = False

    @property
    def are_repeated(self) -> bool:
        """Any customer fails once."""
        return self.failed > 1


def chance_left(false_accept: float, failures: int) -> float:
    """An impostor's chance after so many failures. All the chances add up to under three firsts."""
    return float(false_accept / (1 + failures) ** _POWER)


def has_reported_risk(risks: tuple[str, ...]) -> bool:
    return any(risk not in OWN_RISKS for risk in risks)
