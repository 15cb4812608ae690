"""The examples of docs/python.md."""

import contextlib
import re
from pathlib import Path

import collclient
import numpy as np
import pytest

PAGE = Path(__file__).parents[2] / "docs" / "python.md"
EXAMPLES = re.findall(r"^```python\n(.*?)^```", PAGE.read_text(), re.DOTALL | re.MULTILINE)


class FetchedError(Exception):
    pass


class Model:
    """Ends the server's loop after one publication and one fetch."""

    calls = 0

    def state_dict(self):
        self.calls += 1
        if self.calls > 2:
            raise FetchedError
        return {"weight": np.ones(4, np.float32)}


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_the_page_runs(client, example):
    names = {name: np.ones(4, np.float32) for name in ("gradients", "mine", "theirs")}
    names.update(collclient=collclient, client=client, model=Model(), rank=0, size=1)
    names["group"] = client.join("page", 0, 1, worker="trainer", timeout=20)
    with contextlib.suppress(FetchedError):
        exec(example, names)
