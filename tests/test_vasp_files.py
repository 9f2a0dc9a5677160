"""The parsers on real VASP output. Expected values are those published with the files."""

import gzip

import ase.io
import numpy as np
import pytest

from bno_workflows.calculators.vasp import outputs
from bno_workflows.calculators.vasp.outputs import VaspRun
from bno_workflows.errors import BnoError, NotConvergedError


@pytest.fixture
def vasp_samples(sample_files_directory):
    return sample_files_directory / "vasp"


@pytest.mark.parametrize(
    ("case", "energy_ev", "gap_ev"),
    [
        ("relax_Si/outputs", -10.84671647, None),
        ("static_Si/outputs", -10.84678256, 0.651),
        ("dos_uniform_Si/outputs", None, 0.610),
        ("mbj_TiNBr", None, 0.854),
        ("atom_C", -1.2628574, None),
        ("atom_N", -3.12410392, None),
        ("atom_O", -1.54794892, None),
    ],
)
def test_energies_and_gaps(vasp_samples, case, energy_ev, gap_ev):
    run = VaspRun(vasp_samples / case / "vasprun.xml")
    if energy_ev:
        assert run.energy_ev == pytest.approx(energy_ev, abs=1e-6)
        assert list(run.iter_evaluations())[-1][1].energies_ev == pytest.approx(energy_ev, abs=1e-6)
    if gap_ev:
        assert run.get_band_edges_ev()[1] == pytest.approx(gap_ev, abs=1e-3)


def test_stress_and_projections_agree_with_other_readers(vasp_samples):
    path = vasp_samples / "relax_Si/outputs/vasprun.xml.gz"
    expected = ase.io.read(path, 0, format="vasp-xml").get_stress(voigt=False)
    assert abs(expected).max() > 1e-3
    assert next(VaspRun(path).iter_evaluations())[1].stresses_ev_per_a3[0] == pytest.approx(
        expected, rel=1e-4
    )
    run = VaspRun(vasp_samples / "dos_uniform_Si/outputs/vasprun.xml", projections=True)
    _, k_weights, weights = run.get_states()
    lowest_band, top_band = np.einsum("k,knal->nl", k_weights, weights)[[0, 3]]
    assert (lowest_band.argmax(), top_band.argmax()) == (0, 1)  # s, then p


@pytest.mark.parametrize(
    ("case", "entries_gpa"),
    [
        ("Si8", {(0, 0): 150.0, (0, 1): 55.9, (3, 3): 74.1}),
        ("Li2O", {(0, 0): 198.6, (0, 1): 18.8, (3, 3): 58.6}),
        ("graphene", {(0, 0): 167.4, (3, 3): -0.5, (4, 4): 0.1, (5, 5): 61.4}),
    ],
)
def test_elastic_tensors(vasp_samples, case, entries_gpa):
    tensor_gpa = outputs.read_elastic_tensor_gpa(vasp_samples / f"elastic_ibrion6_{case}/OUTCAR")
    assert {index: tensor_gpa[index] for index in entries_gpa} == pytest.approx(
        entries_gpa, abs=0.06
    )


def test_truncated_tensor_raises(vasp_samples, tmp_path):
    text = gzip.decompress((vasp_samples / "elastic_ibrion6_Si8/OUTCAR.gz").read_bytes())
    start = text.index(b"TOTAL ELASTIC")
    for end in start - 1, start + 300, text.index(b"741.0873\n", start) + 2:
        (tmp_path / "OUTCAR").write_bytes(text[:end])
        with pytest.raises(NotConvergedError):
            outputs.read_elastic_tensor_gpa(tmp_path / "OUTCAR")


def test_force_constants(vasp_samples):
    assert outputs.read_force_constants(vasp_samples / "dfpt_Si16/vasprun.xml")[
        0, 0, 0, 0
    ] == pytest.approx(13.219, abs=1e-3)
    nacl_constants = outputs.read_force_constants(vasp_samples / "dfpt_NaCl64_phonopy/vasprun.xml")
    assert nacl_constants[0, 0, 0, 0] == pytest.approx(1.8434, abs=1e-4)
    with pytest.raises(NotConvergedError):
        outputs.read_force_constants(vasp_samples / "static_Si/outputs/vasprun.xml")


@pytest.mark.parametrize(
    "case", ["dfpt_NaCl64_phonopy", "dfpt_Si2_with_born/outputs", "elastic_ibrion6_Si8"]
)
def test_hessian_unit_is_checked_against_outcar(vasp_samples, case):
    run = VaspRun(vasp_samples / case / "vasprun.xml")
    run.check_all_steps_converged()
    constants = outputs.read_force_constants(run.path)
    arguments = run.xml.atomic_symbols, vasp_samples / case / "OUTCAR"
    outputs.validate_frequencies(constants, *arguments)
    with pytest.raises(BnoError, match="highest frequency"):
        outputs.validate_frequencies(constants / 15.633**2, *arguments)


@pytest.mark.parametrize(
    "case", ["atom_B_truncated", "fail_truncated", "fail_real_optlay", "mbj_Si"]
)
def test_truncated_or_missing_run_raises(vasp_samples, case):
    with pytest.raises(BnoError, match="missing or truncated"):
        VaspRun(vasp_samples / case / "vasprun.xml")


def test_dfpt_run_with_many_displacements_is_converged(vasp_samples, tmp_path):
    xml, outcar = (
        gzip.decompress((vasp_samples / "dfpt_NaCl64_phonopy" / name).read_bytes()).decode("latin1")
        for name in ("vasprun.xml.gz", "OUTCAR.gz")
    )
    start = xml.index("<scstep>", xml.index('name="forces"'))
    end = xml.rindex("</scstep>") + len("</scstep>")
    (tmp_path / "vasprun.xml").write_text(xml[:start] + xml[start:end] * 20 + xml[end:], "latin1")
    (tmp_path / "OUTCAR").write_text(outcar)
    run = VaspRun(tmp_path / "vasprun.xml")
    run.check_all_steps_converged()
    ((_, evaluation),) = run.iter_evaluations()
    assert evaluation.energies_ev[0] == pytest.approx(-216.828297)

    (tmp_path / "OUTCAR").write_text(outcar.replace("100(  10)", "100(  60)"))
    with pytest.raises(NotConvergedError, match="NELM = 60"):
        run.check_all_steps_converged()


def test_unconverged_runs_are_detected(vasp_samples):
    with pytest.raises(NotConvergedError):
        VaspRun(vasp_samples / "fail_electronic_unconverged/vasprun.xml")
    assert not VaspRun(vasp_samples / "fail_ionic_unconverged/vasprun.xml").xml.converged_ionic
