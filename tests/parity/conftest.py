import pytest

pytest.importorskip("torch", reason='the parity suite needs: pip install ".[parity]"')
