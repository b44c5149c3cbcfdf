"""The figures printed in the paper."""

TABLE1 = {
    "Adult": (32_561, 12, 94, "race (5), age (4), sex (2)"),
    "Bank": (41_188, 20, 66, "age (4), marital (4)"),
    "COMPAS": (7_214, 8, 18, "race (5), age (4), sex (2)"),
}


def _parsed(text: str) -> dict[tuple[str, ...], tuple[float, ...]]:
    rows = [line.split() for line in text.strip().splitlines()]
    return {tuple(row[:3]): tuple(map(float, row[3:])) for row in rows}


# SP, DI, E.Opp and E.Odds of the tree; the same of the forest; the fidelity.
TABLE2 = _parsed("""
Adult  race        original      0.146 0.411 0.225 0.173 0.216 0.829 0.230 0.161 0.879
Adult  race        recalibration 0.178 0.400 0.103 0.194 0.625 0.960 0.296 0.473 0.846
Adult  race        augmentation  0.012 0.046 0.001 0.004 0.178 0.365 0.216 0.119 0.891
Adult  sex         original      0.194 0.519 0.039 0.098 0.143 0.687 0.142 0.080 0.879
Adult  sex         recalibration 0.062 0.144 0.170 0.185 0.120 0.648 0.065 0.107 0.846
Adult  sex         augmentation  0.004 0.014 0.002 0.003 0.018 0.295 0.225 0.123 0.891
Bank   age         original      0.317 0.638 0.068 0.180 0.003 0.784 0.080 0.040 0.956
Bank   age         recalibration 0.130 0.252 0.012 0.150 0.315 0.902 0.278 0.310 0.793
Bank   age         augmentation  0.012 0.044 0.003 0.006 0.001 0.124 0.157 0.079 0.922
Bank   marital     original      0.082 0.299 0.074 0.058 0.500 0.998 0.070 0.035 0.926
Bank   marital     recalibration 0.312 0.623 0.249 0.286 0.082 0.408 0.199 0.164 0.832
Bank   marital     augmentation  0.003 0.012 0.003 0.003 0.004 0.145 0.082 0.043 0.947
COMPAS race        original      0.192 0.366 0.382 0.402 0.379 0.960 0.795 0.570 0.848
COMPAS race        recalibration 0.049 0.082 0.059 0.053 0.119 0.225 0.074 0.128 0.804
COMPAS race        augmentation  0.062 0.158 0.074 0.057 0.167 0.167 0.163 0.136 0.880
COMPAS sex         original      0.091 0.227 0.105 0.083 0.149 0.905 0.308 0.176 0.848
COMPAS sex         recalibration 0.004 0.009 0.077 0.079 0.335 0.594 0.153 0.306 0.804
COMPAS sex         augmentation  0.006 0.015 0.002 0.004 0.167 0.490 0.215 0.138 0.880
""")

# SP, DI, E.Opp and E.Odds by the paper's tool; the same by Justicia.
TABLE3 = _parsed("""
Adult  race        traversal     0.124 0.383 0.131 0.114 0.138 0.344 0.099 0.103
Adult  race        fast          0.135 0.357 0.185 0.142 0.066 0.295 0.096 0.078
Adult  sex         traversal     0.196 0.576 0.031 0.095 0.194 0.547 0.034 0.094
Adult  sex         fast          0.027 0.088 0.022 0.022 0.006 0.019 0.006 0.006
Adult  race+sex    traversal     0.537 0.745 0.503 0.360 0.590 0.810 0.468 0.377
Adult  race+sex    fast          0.181 0.442 0.214 0.176 0.078 0.225 0.102 0.087
Bank   age         traversal     0.344 0.647 0.118 0.219 0.359 0.596 0.094 0.229
Bank   age         fast          0.109 0.354 0.138 0.116 0.082 0.276 0.063 0.070
Bank   marital     traversal     0.471 0.578 0.069 0.064 0.531 0.678 0.069 0.061
Bank   marital     fast          0.056 0.208 0.118 0.080 0.014 0.057 0.041 0.027
Bank   age+marital traversal     0.390 0.712 0.545 0.461 0.460 0.709 0.470 0.490
Bank   age+marital fast          0.156 0.461 0.236 0.183 0.105 0.334 0.103 0.100
COMPAS race        traversal     0.286 0.615 0.401 0.369 0.192 0.248 0.307 0.366
COMPAS race        fast          0.494 0.799 0.511 0.492 0.203 0.603 0.181 0.199
COMPAS sex         traversal     0.023 0.058 0.004 0.033 0.001 0.001 0.013 0.023
COMPAS sex         fast          0.164 0.343 0.162 0.165 0.082 0.189 0.065 0.079
COMPAS race+sex    traversal     0.403 0.438 0.431 0.469 0.391 0.392 0.292 0.351
COMPAS race+sex    fast          0.415 0.888 0.679 0.653 0.320 0.519 0.305 0.315
""")

# The paper sets a difference between two tools in bold when it is larger than this.
NOTABLE = 0.1
