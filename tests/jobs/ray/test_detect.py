"""Several recordings on Ray, with a head and a tracker that the workers cannot import."""

import json
from contextlib import closing

from tests.factories.own_code import OWN_CODE
from tests.factories.videos import moving_texture, write_video
from tests.jobs.processes import Workplace, fsar
from tests.jobs.ray_cluster import Cluster

HEAD = "\n\nclass Mine(fsar.ClipFreeze):\n    pass\n"


def test_workers_find_the_segments_and_a_bad_recording_fails_alone(tmp_path, tiny_flags):
    (mine := tmp_path / "mine.py").write_text(OWN_CODE + HEAD)
    for seed, name in enumerate(["left", "right"]):
        write_video(tmp_path / "examples" / name / "0.mp4", moving_texture(22, seed=seed), fps=10)
        write_video(tmp_path / f"{name}.mp4", moving_texture(40, seed=seed), fps=10)
    (tmp_path / "text.mp4").write_text("no video")
    arguments = ["detect", *(tmp_path / f"{name}.mp4" for name in ("right", "text", "left")), *tiny_flags]
    arguments += [
        "--support",
        tmp_path / "examples",
        "--method",
        f"{mine}:Mine",
        "--tracker",
        f"{mine}:Still",
    ]
    arguments += ["--always-label", "--json"]
    with closing(Cluster()) as cluster, closing(Workplace(tmp_path, [])) as place:
        cluster.start_head("--num-cpus=1", "--num-gpus=0", "--include-dashboard=false")
        variables = cluster.variables | {"XDG_CACHE_HOME": str(tmp_path / "user-cache")}
        run = place.run(fsar, *arguments, variables=variables).end(1)
    found = [(each["video"], each["label"], each["end"]) for each in json.loads(run.stdout)]
    assert found == [(str(tmp_path / f"{name}.mp4"), name, 4) for name in ("right", "left")]
    assert "A worker with" in run.stderr
    assert not (tmp_path / "user-cache/fsar/recordings").exists()  # the driver computed nothing
