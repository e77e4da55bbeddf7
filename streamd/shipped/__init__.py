"""The models and the recordings that come with the package."""

from pathlib import Path

SHIPPED = Path(__file__).parent
VOICES = SHIPPED / "voices"
