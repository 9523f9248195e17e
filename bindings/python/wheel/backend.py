"""meson-python, but for Python 3.11, on which nanobind cannot use the stable ABI that pyproject.toml asks for."""

import sys
from typing import Any

import mesonpy  # type: ignore[import-untyped, unused-ignore]

build_sdist = mesonpy.build_sdist
get_requires_for_build_sdist = mesonpy.get_requires_for_build_sdist
get_requires_for_build_wheel = mesonpy.get_requires_for_build_wheel


def build_wheel(
    wheel_directory: str, config_settings: dict[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    settings = dict(config_settings or {})
    if sys.version_info[:2] == (3, 11):
        given = settings.get("setup-args", [])
        settings["setup-args"] = ["-Dpython.allow_limited_api=false", *([given] if isinstance(given, str) else given)]
    return str(mesonpy.build_wheel(wheel_directory, settings, metadata_directory))
