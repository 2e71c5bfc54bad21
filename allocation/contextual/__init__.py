"""The models behind `linucb` and contextual `auto`. Importing their parts loads numba."""
