"""The compiled code. Only `build` imports these modules, so a warm start never imports Numba."""
