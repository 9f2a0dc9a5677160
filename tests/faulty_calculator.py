"""EMT that fails for the formulas listed in a file."""

from pathlib import Path

from ase.calculators.emt import EMT


class FaultyEmt(EMT):
    def __init__(self, broken_file):
        super().__init__()
        self.broken_file = Path(broken_file)

    def calculate(self, atoms, *args, **kwargs):
        if atoms.get_chemical_formula() in self.broken_file.read_text().split():
            raise RuntimeError("the license server is down")
        super().calculate(atoms, *args, **kwargs)
