"""The discovery criteria, and the reasons why a result fails them."""

from collections.abc import Iterator

from bno_workflows.config.settings import DiscoverySettings
from bno_workflows.schemas.results import Result
from bno_workflows.schemas.samples import Sample
from bno_workflows.schemas.verification import SinglePointCheck, Verification

MAX_EXTRAPOLATION = 1.0  # for a potential that has no error estimate
# Beyond these, the sample's structure and hardness do not apply at the verification level.
MAX_ENERGY_DIFFERENCE_EV = 0.06
MAX_FORCE_EV_PER_A = 1.0
MAX_STRESS_GPA = 5.0
MAX_ENERGY_BELOW_HULL_EV = 0.1
MAX_ANISOTROPY = 5.0  # the Voigt shear modulus is then twice the Reuss one
_DIMENSIONALITY_REASONS = {0: "molecular", 1: "made of chains", 2: "layered"}


def explain_missing_hardness(result: Result) -> str | None:
    """Return why Chen's model, which is for covalent networks, does not apply; else None."""
    if result.dimensionality in _DIMENSIONALITY_REASONS:
        return _DIMENSIONALITY_REASONS[result.dimensionality]
    if result.poisson_ratio is not None and result.poisson_ratio <= 0:
        return "auxetic, so outside the hardness model"
    if (result.universal_anisotropy or 0) > MAX_ANISOTROPY:
        return "too anisotropic for the hardness model"
    return None


def apply_discovery_criteria[AnyResult: Result](
    result: AnyResult, thresholds: DiscoverySettings
) -> AnyResult:
    threshold_failures = list(_check_thresholds(result, thresholds))
    finalist = result.hardness_gpa is not None and not threshold_failures
    reasons = [*_check_reliability(result, thresholds), *threshold_failures]
    if finalist and result.dynamically_stable is None:
        reasons.append("phonons not calculated")
    reasons += _check_novelty(result)
    discovery = finalist and not reasons
    return result.model_copy(
        update={"finalist": finalist, "discovery": discovery, "reasons": reasons}
    )


def is_discovery_candidate(result: Result, thresholds: DiscoverySettings) -> bool:
    """Apply the criteria other than hardness and novelty to the values calculated so far."""
    return not any([*_check_reliability(result, thresholds), *_check_energies(result, thresholds)])


def apply_verification(
    sample: Sample, verification: Verification, thresholds: DiscoverySettings
) -> Sample:
    """Screen with the verification's values. The sample's values are unchanged."""
    full_result, check = verification.result, verification.check
    if full_result and (full_result.elastically_stable is not None or not full_result.converged):
        if full_result.dynamically_stable is None and _is_within_error_tolerance(
            sample, thresholds
        ):
            full_result = full_result.model_copy(
                update={"dynamically_stable": sample.dynamically_stable}
            )
        if sample.known_phase:  # it is then named once, without a level
            full_result = full_result.model_copy(update={"known_phase": None})
        screened = apply_discovery_criteria(full_result, thresholds)
        reasons = [f"{reason} ({verification.level})" for reason in screened.reasons]
        reasons += _check_novelty(sample)
    else:
        update = {"cohesive_energy_ev": check.cohesive_energy_ev or sample.cohesive_energy_ev}
        screened = apply_discovery_criteria(sample.model_copy(update=update), thresholds)
        reasons = [*screened.reasons, *_check_single_point(sample, check, verification.level)]
    discovery = screened.discovery and not reasons
    return sample.model_copy(
        update={"verification": verification, "discovery": discovery, "reasons": reasons}
    )


def _check_novelty(result: Result) -> Iterator[str]:
    if result.known_phase:
        yield f"known phase {result.known_phase}"


def _check_single_point(sample: Sample, check: SinglePointCheck, level: str) -> Iterator[str]:
    if not check.converged:
        yield f"calculation did not converge ({level})"
        return
    sample_ev, check_ev = sample.cohesive_energy_ev, check.cohesive_energy_ev
    if sample_ev and check_ev and abs(sample_ev - check_ev) > MAX_ENERGY_DIFFERENCE_EV:
        yield f"its energy is far from that of {level}"
    force_ev_per_a, stress_gpa = check.largest_force_ev_per_a or 0, check.largest_stress_gpa or 0
    if force_ev_per_a > MAX_FORCE_EV_PER_A or stress_gpa > MAX_STRESS_GPA:
        yield f"far from a minimum of {level}"


def _is_within_error_tolerance(result: Result, thresholds: DiscoverySettings) -> bool:
    if result.energy_error_ev is None:
        return (result.extrapolation or 0) <= MAX_EXTRAPOLATION
    return result.energy_error_ev <= thresholds.max_energy_error_ev


def _check_reliability(result: Result, thresholds: DiscoverySettings) -> Iterator[str]:
    if result.structure is None:
        yield "no structure was given" if result.converged else "no physical structure found"
    elif not result.converged:
        yield f"{'relaxation' if result.energy_ev is None else 'calculation'} did not converge"
    if not _is_within_error_tolerance(result, thresholds):
        yield "outside the potential's training data"
    if (result.energy_above_hull_ev or 0) < -MAX_ENERGY_BELOW_HULL_EV:
        yield "implausibly far below the known phases"
    if reason := explain_missing_hardness(result):
        yield reason
    if result.elastically_stable is False:
        yield "elastically unstable"
    if result.dynamically_stable is False:
        yield "imaginary phonons"


def _check_thresholds(result: Result, thresholds: DiscoverySettings) -> Iterator[str]:
    if result.hardness_gpa is None:
        return
    if result.hardness_gpa < thresholds.min_hardness_gpa:
        yield f"hardness below {thresholds.min_hardness_gpa:g} GPa"
    yield from _check_energies(result, thresholds)


def _check_energies(result: Result, thresholds: DiscoverySettings) -> Iterator[str]:
    if (max_energy_ev := thresholds.max_formation_energy_ev) is not None:
        if result.formation_energy_ev is None:
            yield "no reference phases for a formation energy"
        elif result.formation_energy_ev > max_energy_ev:
            yield f"formation energy above {max_energy_ev:g} eV"
    if result.cohesive_energy_ev is None:
        yield "no isolated-atom energies"
    elif result.cohesive_energy_ev < thresholds.min_cohesive_energy_ev:
        yield f"cohesive energy below {thresholds.min_cohesive_energy_ev:g} eV"
