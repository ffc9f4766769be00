"""Numbers that Triton's C API defines (tritonserver.h and tritonbackend.h), and a few of ours."""

API_MAJOR, API_MINOR = 1, 10
"""Every function that the backend calls is in this version of the backend API."""
INTERNAL, INVALID_ARGUMENT, UNAVAILABLE, UNSUPPORTED = 1, 3, 4, 5
GAUGE, TEXT_PARAMETER = 1, 0
LOG_ERROR = 2
GPU_MEMORY = 2
FINAL_RESPONSE = RELEASE_ALL = 1
DATATYPE_CODES = {"BOOL": 1, "INT32": 8, "INT64": 9, "FP32": 11, "FP64": 12, "BYTES": 13}
OUT_OF_MEMORY = "The rkd backend is out of memory."
LONGEST_PATH = 4096
PATH_WORDS = (LONGEST_PATH + 64) // 8
"""A path's buffer, with room for a number."""
