"""Other tables' events and lookups on a real Triton."""

import numpy as np
import pandas as pd
import pytest

from live_servers import assert_alike, live, metrics, published
from memories import logins, payments, pings, student_of_tables
from rkd import RkdError
from rkd.serving import memory_requests
from rkd.serving.protocol import request_of


def test_events_are_remembered_across_a_crash_a_new_version_and_an_erasure(tmp_path):
    local, retrained = student_of_tables(), student_of_tables(seed=1)
    published(tmp_path, local)
    with live(tmp_path) as served:
        before = served.remote.logits(payments(9, 200))
        for student in served.remote, local, retrained:
            student.observe(pd.DataFrame(logins(150, 40)), table="logins")
            student.observe(logins(40), table="logins")  # repeats
            for row in pings(20, 100):
                student.observe(row, table="pings")
            student.observe(payments(10, 180))
        assert not np.allclose(before, served.remote.logits(payments(9, 200)))
        assert_alike(served.remote, local, 200)
        assert metrics(served.server)["repeated"] == 40
        erased = [one.forget({"payer": "account-1"}) for one in (served.remote, local, retrained)]
        assert erased == [4] * 3  # its own record, one in each table of events, and its lookup's
    with live(tmp_path) as served:
        assert_alike(served.remote, local, 200)
    published(tmp_path, student_of_tables(seed=1))
    with live(tmp_path) as served:
        assert_alike(served.remote, retrained, 200)


def test_a_bad_event_is_refused_with_its_cause(tmp_path):
    published(tmp_path, local := student_of_tables())
    with live(tmp_path) as served:
        remote, (row,) = served.remote, logins(1, 50)
        with pytest.raises(
            RkdError, match="no table of events named 'orders'; it has logins, pings"
        ):
            remote.observe(row, table="orders")
        own = memory_requests.events(row, local.encoding, "logins").tensors
        for cause, tensors in {
            "lacks the column 'logins.size'": {n: t for n, t in own.items() if n != "logins.size"},
            "a true memory.observe": own | {"memory.observe": np.zeros((1, 1), bool)},
            "columns of one table": own | {"fee": np.ones((1, 1))},
            "'logins.size' must hold": own | {"logins.size": np.full((1, 1), 1e300)},
        }.items():
            with pytest.raises(RkdError, match=cause):
                remote.transport.infer(request_of(tensors), ("memory.receipt",))
        assert_alike(remote, local, 60)
