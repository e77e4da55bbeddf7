"""The processes that run the models: one for each core, and one that enrols."""
