"""Timing, training labels and run directories collected during calculations."""

from dataclasses import dataclass, field
from pathlib import Path

from bno_workflows.schemas.training import Label


@dataclass
class EvaluationRecorder:
    """What a calculator has done since `clear`, which its user calls before each unit of work."""

    force_seconds: float = 0.0
    labels: list[tuple[str, Label]] = field(default_factory=list)  # (level, label)
    run_directories: list[str] = field(default_factory=list)

    def add_run_directory(self, directory: Path) -> None:
        if str(directory) not in self.run_directories:
            self.run_directories.append(str(directory))

    def clear_records(self) -> None:
        self.force_seconds = 0.0
        self.labels = []
        self.run_directories = []
