"""A sweep of heads of one's own on Ray, whose workers cannot import them."""

import json
from contextlib import closing

from tests.factories.caches import make_cache
from tests.jobs.processes import Workplace, fsar
from tests.jobs.ray_cluster import Cluster
from tests.train.test_own_heads import HEAD


def sweep_with_a_registered_head(folder, *flags):
    from fsar import ClipFreeze, register_head

    @register_head("registered")
    class Registered(ClipFreeze):
        pass

    fsar("sweep", folder / "sweep.toml", "--cache", folder / "cache", "--device", "cpu", "--json", *flags)


def test_workers_are_sent_heads_from_files_and_registered_ones(tmp_path):
    make_cache(tmp_path / "cache", classes={"test": 5})
    (tmp_path / "beside.py").write_text("def flipped(x):\n    return -x")
    (tmp_path / "mine.py").write_text(
        HEAD.replace(
            "+super().score(prototypes, query, text)",
            "beside.flipped(super().score(prototypes, query, text))",
        )
        + "import beside"
    )
    rows = (f'[[row]]\nname = "{m}"\nsettings = {{method = "{m}"}}\n' for m in ("mine.py:Mine", "registered"))
    (tmp_path / "sweep.toml").write_text("shots = [1]\nepisodes = 50\n" + "".join(rows))
    with closing(Cluster()) as cluster, closing(Workplace(tmp_path, [])) as place:
        cluster.start_head("--num-cpus=1", "--num-gpus=0", "--include-dashboard=false")
        flags = ["--out", tmp_path / "runs", "--ray"]
        run = place.run(sweep_with_a_registered_head, tmp_path, *flags, variables=cluster.variables).end(0)
    mine, registered = json.loads(run.stdout)
    assert (mine["method"], registered["method"]) == ("Mine", "registered")
    assert mine["accuracy"] < 20 < registered["accuracy"]
