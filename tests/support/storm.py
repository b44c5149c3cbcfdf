"""Storm as a referee for exported PRISM models, in exact arithmetic."""

from fractions import Fraction

import gmpy2
import stormpy


def _fraction(value):
    # Through GMP, which has no limit on digits.
    return Fraction(*map(int, gmpy2.mpq(str(value)).as_integer_ratio()))


def storm_range(path):
    """The least and greatest probability of reaching "positive". They are equal for a DTMC."""
    program = stormpy.parse_prism_program(str(path))
    is_mdp = program.model_type.name == "MDP"
    formulas = [f'{each}=? [ F "positive" ]' for each in (("Pmin", "Pmax") if is_mdp else ("P",))]
    properties = stormpy.parse_properties("; ".join(formulas), program)
    model = stormpy.build_model[stormpy.Rational](program, properties)
    start = model.initial_states[0]
    values = [stormpy.model_checking(model, each).get_value(start) for each in properties]
    return _fraction(values[0]), _fraction(values[-1])


def storm_faults(path):
    """What Storm lets pass in silence: rows that do not sum to 1, and states with no command."""
    model = stormpy.build_model[stormpy.Rational](stormpy.parse_prism_program(str(path)))
    matrix = model.transition_matrix
    sums = [
        sum(_fraction(entry.value) for entry in matrix.get_row(row))
        for row in range(matrix.nr_rows)
    ]
    faults = [f"a row sums to {total}" for total in sums if total != 1]
    return faults + [f"state {state} is stuck" for state in model.labeling.get_states("deadlock")]
