"""Firetasks, workflow builders, and the submission of rounds and jobs."""
