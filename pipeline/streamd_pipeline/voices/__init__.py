"""Which of the voices of a call said each block. Nothing here knows who the call claims to be."""
