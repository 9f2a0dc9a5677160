"""Running a campaign's Fireworks to completion, on local workers or through a queue."""
