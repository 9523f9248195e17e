"""The comparison with OpenCV fails if the two give different pictures. Its timings mean nothing here."""

import subprocess
import sys
from pathlib import Path

import pytest


def test_opencv_gives_the_same_pictures():
    pytest.importorskip("cv2")
    command = [sys.executable, Path(__file__).with_name("video.py"), "--repeats=1"]
    assert subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.count("target") == 2
