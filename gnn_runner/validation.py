"""Validation of the arguments of functions that a config names as `_target_`."""

from pydantic import ConfigDict, validate_call

validate_arguments = validate_call(config=ConfigDict(strict=True, allow_inf_nan=False, defer_build=True))
