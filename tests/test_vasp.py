"""The VASP calculator, through real atomate2 and custodian, with the fake program."""

import gzip
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ase.build import bulk
from monty.os.path import zpath
from pymatgen.core import SETTINGS as PYMATGEN_SETTINGS
from pymatgen.io.vasp import Incar, Poscar
from slurm import wait_until

import bno_workflows as bno
from bno_workflows.calculators.vasp.calculator import VaspCalculator
from bno_workflows.calculators.vasp.runner import run_vasp
from bno_workflows.config.settings import VaspSettings
from bno_workflows.config.worker_environment import WorkerEnvironment
from bno_workflows.errors import NotConvergedError, SetupError
from bno_workflows.properties.elastic import compute_elastic_tensor_gpa
from bno_workflows.properties.electronic import compute_electronic_structure
from bno_workflows.properties.phonons import compute_phonon_spectrum
from bno_workflows.properties.pipeline import add_elasticity
from bno_workflows.structure.crystal import Crystal
from bno_workflows.utils.resources import limit_thread_count

CUBIC = Crystal.from_ase(bulk("BN", "zincblende", 3.62))
SETTINGS = bno.Settings().updated({"properties": {"phonon_cell_a": 5}})


@pytest.fixture
def vasp(fake_vasp_environment):
    return VaspCalculator(VaspSettings())


def read_incars(work_directory, step):
    return [
        Incar.from_file(zpath(run / "INCAR")) for run in work_directory.glob(f"vasp/[!.]*-{step}-*")
    ]


def test_paper_settings_reach_vasp_and_results_are_parsed(fake_vasp_environment, monkeypatch):
    monkeypatch.setenv("BNO_VASP_PARALLEL", "NCORE = 4; KPAR = 2")
    vasp = VaspCalculator(VaspSettings())
    wurtzite = bulk("NB", "wurtzite", 2.55, c=4.22)  # its atoms are not grouped by element
    (expected,) = bno.evaluate_structures([wurtzite], SETTINGS)
    (actual,) = bno.evaluate_structures([wurtzite], SETTINGS, calculator=vasp)
    assert (actual.level, actual.space_group) == ("vasp:pbe-520-0.12566", "P6_3mc")
    assert (actual.finalist, actual.reasons) == (True, ["known phase w-BN"])
    assert actual.hardness_gpa == pytest.approx(expected.hardness_gpa, abs=0.3)
    for key in "cohesive_energy_ev", "formation_energy_ev", "density_per_a3":
        assert getattr(actual, key) == pytest.approx(getattr(expected, key), abs=1e-3)

    paper = {"GGA": "Pe", "ENCUT": 520, "KSPACING": 0.12566, "KGAMMA": True}
    for step, tags in {
        "relax": {"EDIFF": 1e-6, "EDIFFG": -1e-3, "ISIF": 3, "NCORE": 4},
        "elastic": {"IBRION": 6, "ISIF": 3, "NFREE": 2, "NSW": 1, "KPAR": 2, "NCORE": None},
        "phonon": {"IBRION": 8, "NSW": 1, "NCORE": None},
    }.items():
        expected_tags = paper | tags | {"PSTRESS": None}
        assert {
            key: read_incars(fake_vasp_environment, step)[0].get(key) for key in expected_tags
        } == expected_tags
    assert sorted(atom["NUPDOWN"] for atom in read_incars(fake_vasp_environment, "atom")) == [1, 3]
    assert not list(fake_vasp_environment.glob("vasp/*/KPOINTS*"))
    assert len(list(fake_vasp_environment.glob("vasp/*/custodian.json*"))) == len(
        read_incars(fake_vasp_environment, "*")
    )


def test_oblique_cell_has_correct_voigt_order_and_phonons(vasp, calculator):
    (result,) = bno.evaluate_structures([bulk("NB", "wurtzite", 2.55, c=4.22)], SETTINGS)
    atoms = Crystal.from_dict(result.structure).to_ase()
    atoms.set_cell([[1, 0, 0], [1, 1, 0], [0, 1, 1]] @ atoms.cell.array)
    atoms.rotate(25, (1, 2, 3), rotate_cell=True)
    crystal = Crystal.from_ase(atoms)
    expected = compute_elastic_tensor_gpa(calculator, crystal)
    assert np.ptp(np.diag(expected)[3:]) > 15
    assert compute_elastic_tensor_gpa(vasp, crystal) == pytest.approx(expected, abs=3)
    expected, actual = (
        compute_phonon_spectrum(level, crystal, 4).dos for level in (calculator, vasp)
    )
    assert actual.frequencies_thz[-1] == pytest.approx(expected.frequencies_thz[-1], abs=0.3)


def test_band_gaps_and_valence_band_maximum(vasp, monkeypatch, fake_vasp_environment):
    electronic = compute_electronic_structure(vasp, CUBIC)
    assert (electronic.pbe_gap_ev, electronic.mbj_gap_ev) == (4.5, 5.5)
    assert [(top.element, top.orbital, top.share) for top in electronic.band_top] == [("N", "p", 1)]
    assert np.mean(electronic.band_top_density_per_a3) * CUBIC.volume_a3 == pytest.approx(
        1, abs=1e-3
    )
    assert "GGA" not in read_incars(fake_vasp_environment, "mbj")[0]
    monkeypatch.setenv("FAKE_FAULT", "mbj")
    other = CUBIC.rattle_atoms(0.001, np.random.default_rng(0))
    assert compute_electronic_structure(vasp, other).mbj_gap_ev is None


def test_incar_overrides_apply_to_their_step_and_change_the_level(fake_vasp_environment):
    changes = {"all": {"algo": "All", "NSW": 7}, "elastic": {"POTIM": 0.02, "LASPH": None}}
    settings = SETTINGS.updated({"calculator": {"vasp": {"incar": changes}}}).calculator.vasp
    vasp = VaspCalculator(settings)
    vasp.compute_elasticity(CUBIC)
    vasp.evaluate_with_gap(CUBIC)
    (elastic,), (static,) = (
        read_incars(fake_vasp_environment, "elastic"),
        read_incars(fake_vasp_environment, "static"),
    )
    assert [elastic.get(tag) for tag in ("ALGO", "POTIM", "LASPH", "NSW")] == ["All", 0.02, None, 1]
    assert [static.get(tag) for tag in ("ALGO", "POTIM", "LASPH")] == ["All", None, True]
    assert list(
        fake_vasp_environment.glob("vasp/*-static-*/vasprun.xml.gz")
    )  # compression is the maker's last step
    assert vasp.level != VaspCalculator(VaspSettings()).level
    for tag in "pstress", "ENCUT", "NCORE":
        with pytest.raises(bno.BnoError, match=f"{tag.upper()} cannot be set"):
            SETTINGS.updated({"calculator": {"vasp": {"incar": {"relax": {tag: 4}}}}})


@pytest.mark.parametrize("fault", ["scf 6", "no tensor"])
def test_failed_tensor_gives_neither_hardness_nor_instability(vasp, fault, monkeypatch):
    (relaxed,) = bno.evaluate_structures([CUBIC.to_ase()], SETTINGS)
    cleared = {"hardness_gpa": None, "elastically_stable": None, "elastic_tensor_gpa": None}
    monkeypatch.setenv("FAKE_FAULT", fault)
    result = add_elasticity(vasp, relaxed.model_copy(update=cleared), SETTINGS)
    assert {key: getattr(result, key) for key in cleared} == cleared
    assert result.reasons == ["calculation did not converge", "known phase c-BN"]


@pytest.mark.parametrize("fault", ["scf 2", "ions"])
def test_unconverged_relaxation_has_no_properties(fault, fake_vasp_environment, monkeypatch):
    monkeypatch.setenv("FAKE_FAULT", fault)
    changes = {"calculator": {"vasp": {"incar": {"relax": {"NSW": 3, "NELM": 5}}}}}
    (result,) = bno.evaluate_structures([CUBIC.to_ase()], SETTINGS.updated(changes))
    assert (result.reasons, result.energy_ev) == (["relaxation did not converge"], None)


def test_crashed_run_raises_and_is_repeated(vasp, monkeypatch):
    monkeypatch.setenv("FAKE_FAULT", "truncated")
    with pytest.raises(bno.BnoError, match="VASP failed in") as caught:
        vasp.evaluate_with_gap(CUBIC)
    assert not isinstance(caught.value, NotConvergedError | SetupError)
    monkeypatch.delenv("FAKE_FAULT")
    energy_ev = vasp.evaluate_with_gap(CUBIC)[0].energies_ev
    monkeypatch.setenv("BNO_VASP_CMD", "false")  # a finished run is read, not repeated
    vasp = VaspCalculator(VaspSettings())
    assert vasp.evaluate_with_gap(CUBIC)[0].energies_ev == energy_ev


def test_error_in_phonon_analysis_does_not_repeat_vasp_run(vasp, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(AttributeError):
        patch.delattr("phonopy.Phonopy.run_total_dos")
        compute_phonon_spectrum(vasp, CUBIC, 4)
    monkeypatch.setenv("BNO_VASP_CMD", "false")
    vasp = VaspCalculator(VaspSettings())
    assert compute_phonon_spectrum(vasp, CUBIC, 4).dos.frequencies_thz[-1] > 30


@pytest.mark.parametrize("uses_scratch", [False, True])
def test_interrupted_relaxation_restarts_from_contcar(uses_scratch, fake_vasp_environment):
    scratch = fake_vasp_environment.with_name("scratch")
    environment = WorkerEnvironment.from_worker({"scratch_dir": scratch if uses_scratch else None})
    crystal = CUBIC.rattle_atoms(0.05, np.random.default_rng(0))
    directory = run_vasp(VaspSettings(), environment, "relax", crystal)
    (directory / "finished").unlink()
    expected = Poscar.from_file(zpath(directory / "CONTCAR"))
    if uses_scratch:  # the state that a kill leaves
        (scratch / "tmp").mkdir()
        expected.write_file(scratch / "tmp/CONTCAR")
        Path(zpath(directory / "CONTCAR")).unlink()
        (directory / "scratch_link").symlink_to(scratch / "tmp")
    run_vasp(VaspSettings(), environment, "relax", crystal)
    actual = Poscar.from_file(zpath(directory / "POSCAR"))
    assert actual.structure.cart_coords == pytest.approx(expected.structure.cart_coords, abs=1e-6)
    assert not list(scratch.glob("*"))


def test_worker_environment_selects_command_directory_and_threads(
    fake_programs, fake_vasp_environment, monkeypatch, tmp_path
):
    monkeypatch.delenv("OMP_NUM_THREADS")
    limit_thread_count()
    env = {"scratch_dir": tmp_path / "scratch"}
    for key in "vasp_cmd", "gamma_vasp_cmd":
        script = f"echo {key} $(dirname $(pwd -P)) $(printenv OMP_NUM_THREADS) > invocation"
        env[key] = f"sh -c '{script}; exec {fake_programs['vasp_cmd']}'"
    vasp = VaspCalculator(VaspSettings(), WorkerEnvironment.from_worker(env))
    pymatgen_settings = PYMATGEN_SETTINGS.copy()
    for _ in range(2):
        vasp.evaluate_with_gap(CUBIC)
    vasp.get_isolated_atoms_energy_ev(np.array([5]))
    invocations = [Path(path, "invocation").read_text() for path in vasp.recorder.run_directories]
    assert invocations == [f"{key} {tmp_path}/scratch\n" for key in ("vasp_cmd", "gamma_vasp_cmd")]
    assert {level for level, _ in vasp.recorder.labels} == {vasp.level}
    assert pymatgen_settings == PYMATGEN_SETTINGS


@pytest.mark.parametrize(("fault", "is_rerun"), [("", False), ("response", False), ("scf 8", True)])
def test_dfpt_loops_are_counted_separately_against_nelm(
    fault, is_rerun, fake_vasp_environment, monkeypatch
):
    """The fake writes 18 SCF iterations and 6 x 11 response iterations."""
    monkeypatch.setenv("FAKE_FAULT", fault)
    vasp = VaspCalculator(VaspSettings(incar={"phonon": {"NELM": 20}}))
    if fault:
        with pytest.raises(NotConvergedError, match="did not converge"):
            vasp.compute_force_constants(CUBIC)
    else:
        assert vasp.compute_force_constants(CUBIC)[0, 0, 0, 0] > 10
    assert any(fake_vasp_environment.glob("vasp/*/error.1.tar*")) == is_rerun


def test_custodian_correction_keeps_the_undisplaced_geometry(fake_programs, fake_vasp_environment):
    warning = "WARNING in EDDRMM: call to ZHEGV failed"
    script = f"{fake_programs['vasp_cmd']}; [ -e ran ] || echo {warning}; touch ran"
    environment = WorkerEnvironment.from_worker({"vasp_cmd": f"sh -c '{script}'"})
    directory = run_vasp(VaspSettings(), environment, "elastic", CUBIC)
    assert any(directory.glob("error.1.tar*"))
    initial, final = (
        Poscar.from_file(zpath(directory / name)).structure.cart_coords
        for name in ("POSCAR", "CONTCAR")
    )
    assert initial == pytest.approx(CUBIC.positions_a, abs=1e-6)
    assert np.abs(final - initial).max() > 0.005


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("VASP_CMD", "", "vasp_cmd is not set"),
        ("VASP_CMD", "vasp_sdt", "`vasp_sdt`, which is not a program"),
        ("VASP_CMD", "true > log", "no shell runs it"),
        ("VASP_CMD", "sh -c 'echo no license >&2; exit 3'", "started no VASP.*no license"),
        ("POTCAR_DIR", "/nowhere", "no PBE_54 POTCAR for B, N"),
        ("VASP_PARALLEL", "ENCUT = 300", "may set only NCORE"),
    ],
)
def test_invalid_environment_error_names_the_cause(
    fake_vasp_environment, key, value, message, monkeypatch
):
    monkeypatch.setenv(f"BNO_{key}", value)
    vasp = VaspCalculator(VaspSettings())
    with pytest.raises(SetupError, match=message):
        vasp.evaluate_with_gap(CUBIC)


@pytest.mark.parametrize("case", ["fail_ncore_dfpt", "fail_zbrent", "fail_real_optlay"])
def test_custodian_corrects_real_failures(
    case, sample_files_directory, fake_vasp_environment, monkeypatch, tmp_path
):
    stdout = gzip.decompress((sample_files_directory / "vasp" / case / "vasp.out.gz").read_bytes())
    (tmp_path / "stdout").write_bytes(stdout)
    fake_command = os.environ["BNO_VASP_CMD"]
    script = f"if [ -e ran ]; then exec {fake_command}; fi; touch ran OUTCAR; cp POSCAR CONTCAR"
    monkeypatch.setenv("BNO_VASP_CMD", f"sh -c '{script}; cat {tmp_path / 'stdout'}; exit 1'")
    monkeypatch.setenv("BNO_VASP_PARALLEL", "NPAR = 2")
    vasp = VaspCalculator(VaspSettings(incar={"relax": {"LREAL": "Auto"}}))
    assert vasp.relax_structure(CUBIC, reference=False).converged
    assert list(fake_vasp_environment.glob("vasp/*/error.1.tar*"))


def test_watchdog_kills_program_when_worker_is_killed(tmp_path):
    code = (
        "import subprocess; from bno_workflows.utils.process_watchdog import wrap_with_watchdog;"
        "subprocess.run(wrap_with_watchdog(['sh', '-c', 'sleep 600 & echo $! > pid; wait']))"
    )
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as worker:
        pid = wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        worker.kill()
    command = Path("/proc", pid.strip(), "cmdline")
    assert wait_until(lambda: not command.exists() or not command.read_text(), 10)
