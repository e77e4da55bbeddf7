"""The life of a voiceprint, from enrolment to erasure, with or without a daemon."""
