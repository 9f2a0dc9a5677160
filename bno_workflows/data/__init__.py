"""Files that ship with the package."""

from pathlib import Path

_DIRECTORY = Path(__file__).parent
PRESETS = _DIRECTORY / "presets"
BUNDLED_POTENTIAL = _DIRECTORY / "bcno.npz"
EARLIER_POTENTIALS = {f"builtin:{p.stem}": p for p in _DIRECTORY.glob("earlier_potentials/*.npz")}
REFERENCE_PHASES = _DIRECTORY / "reference_phases.extxyz"
KNOWN_POLYMORPHS = _DIRECTORY / "known_polymorphs.extxyz"
LAUNCHPAD_CONFIG = _DIRECTORY / "launchpad_config"
PAGES = _DIRECTORY / "pages"
