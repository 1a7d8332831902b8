"""Extraction and sweeps on real Ray clusters on loopback. The GPUs are only declared."""

import ipaddress
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

from fsar.errors import FsarError
from fsar.jobs.extract.workers import PoolSettings
from fsar.stores.cache import open_cache
from tests.factories.caches import make_cache
from tests.factories.own_code import OWN_CODE
from tests.factories.videos import write_video
from tests.jobs.processes import PATIENCE, Workplace, fsar, wait_for
from tests.jobs.ray_cluster import CHECKOUT, RAY, Cluster, free_port

VIDEOS = 50
"""Three whole shards and the start of a fourth."""
ON_CPUS = ("--device", "cpu")


@pytest.fixture(scope="module")
def calm(tmp_path_factory, tiny_flags):
    place = Workplace(tmp_path_factory.mktemp("calm"), [*tiny_flags, "--precision", "float32"]).draw(VIDEOS)
    place.extract("--no-ray")
    return place


@pytest.fixture
def place(calm, tmp_path):
    with closing(calm.like(tmp_path)) as place:
        yield place


@pytest.fixture(scope="module")
def cluster():
    with closing(Cluster()) as cluster:
        cluster.head = cluster.start_head("--num-cpus=1", "--num-gpus=2")
        yield cluster


def mapping(function, items, settings):
    """In a driver: print the results of `map_tasks`, or its error."""
    import ray.cloudpickle

    from fsar.jobs.ray.cluster import map_tasks

    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])  # the nodes cannot import the tests
    try:
        print(json.dumps(list(map_tasks(function, items, PoolSettings(**settings)))))
    except FsarError as error:
        sys.exit(f"Error: {error}")


def meet(folder, count, name):
    """On a worker: return only once `count` calls have begun."""
    print("This must not reach standard output.")
    Path(folder, f"{name}.home").write_text(os.environ["HOME"])
    Path(folder, f"{name}.here").write_text(str(os.getpid()))
    while len(list(Path(folder).glob("*.here"))) < count:
        time.sleep(0.05)
    return name, os.environ.get("CUDA_VISIBLE_DEVICES")


def crash(_):
    os.kill(os.getpid(), signal.SIGKILL)


def beyond_loopback(processes):
    addresses = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            addresses += [end.ip for c in process.net_connections() for end in (c.laddr, c.raddr) if end]
    assert addresses
    return {ip for ip in addresses if not ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback}


def test_workers_run_an_encoder_and_a_tracker_from_a_users_file(cluster, tiny_flags, tmp_path):
    (file := tmp_path / "own.py").write_text(OWN_CODE)
    write_video(tmp_path / "clips/wave/1.mp4")
    places = ["--data", tmp_path / "clips", "--cache", tmp_path / "cache"]
    own = ["--encoder", f"{file}:Colours", "--tracker", f"{file}:Still", "--precision", "float32"]
    command = [sys.executable, "-m", "fsar.jobs.extract", "folder", *places, *tiny_flags, *own, *ON_CPUS]
    done = subprocess.run(command, env=os.environ | cluster.variables, capture_output=True, text=True)
    assert (done.returncode, "A worker with" in done.stderr) == (0, True), done.stderr
    cache = open_cache(tmp_path / "cache")
    assert cache.read("colours", "mean", [0]).all()
    assert cache.read("motion", "visible", [0]).all()


def test_a_submitted_job_gives_each_actor_a_gpu_of_its_own(cluster, place, calm):
    place.order("wait", 0, 16, 32)  # more than one actor can hold
    command = [*RAY, "job", "submit", "--working-dir", ".", "--", "python", "-m", "fsar.jobs.extract"]
    log = place.folder / "log"
    with log.open("w") as file:
        job = subprocess.Popen(
            [*command, *place.arguments()],
            cwd=CHECKOUT,
            env=os.environ | cluster.variables | {"RAY_ADDRESS": cluster.dashboard},
            stdout=file,
            stderr=file,
        )
    wait_for(lambda: all(place.decoded(row) for row in (0, 16, 32)) or job.poll() is not None)
    assert job.poll() is None, log.read_text()
    workers = {place.decoded(row)[0] for row in (0, 16, 32)}
    assert sorted(gpu for _, gpu in workers) == ["0", "1"]
    assert beyond_loopback(cluster.head.processes()) == set()
    (uploaded,) = cluster.home.glob("session_2*/runtime_resources/working_dir_files/_ray_pkg_*/")
    assert (uploaded / "fsar/jobs/extract/shard.py").is_file()
    assert not [*uploaded.glob(".venv"), *uploaded.glob("**/stores/*/zarr.json")]
    place.release()
    assert job.wait(PATIENCE) == 0, log.read_text()
    assert f"Extracting: {VIDEOS}/{VIDEOS} videos" in log.read_text()
    assert {worker for row in range(VIDEOS) for worker in place.decoded(row)} == workers
    place.assert_undisturbed(calm)


def test_two_workers_share_each_gpu(cluster, place):
    function, settings = partial(meet, place.folder, 4), {"gpus_per_worker": 0.5}
    run = place.run(mapping, function, list("abcd"), settings, variables=cluster.variables)
    names, gpus = zip(*json.loads(run.end(0).stdout), strict=True)
    assert names == tuple("abcd")
    assert sorted(gpus) == ["0", "0", "1", "1"]


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--workers", "3"], 1, "room for 2 workers with 1 GPU each, and this job needs 3"),
        (["--cpus-per-worker", "8", *ON_CPUS], 1, "room for 0 workers with 8 CPU each"),
        (["--device", "cuda:1"], 2, "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_a_request_that_the_cluster_cannot_meet(cluster, place, flags, status, words):
    assert words in place.start(*flags, variables=cluster.variables).refusal(status)


def test_an_address_that_leads_to_no_cluster(cluster, place):
    for address, status, words in [
        (f"127.0.0.1:{free_port()}", 1, "Connection refused"),
        (cluster.dashboard, 2, "ray job submit"),
    ]:
        message = place.start(variables=cluster.variables | {"RAY_ADDRESS": address}).refusal(status)
        assert address in message
        assert words in message


def test_the_precision_comes_from_a_worker(cluster, place):
    import torch

    from fsar.hardware import pick_precision

    place.flags = place.flags[:-2]
    place.order("wait", 0)
    run = place.start(variables=cluster.variables)
    index = place.cache / "appearance/zarr.json"
    run.until(index.exists)
    assert "A worker with 1 GPU runs on" in run.stderr
    if not torch.cuda.is_available():
        assert json.loads(index.read_text())["attributes"]["precision"] == pick_precision(torch.device("cpu"))


def impatient():
    from fsar.jobs.ray import actors

    actors._RESTARTS = actors._SECONDS_WITHOUT_NODES = 1


def test_a_call_that_kills_every_worker_ends_the_job(cluster, place):
    run = place.run(mapping, crash, [0], {}, prepare=impatient, variables=cluster.variables)
    assert "died 2 times" in run.refusal()


def test_losing_the_only_node_that_fits_ends_the_job(cluster, place):
    node = cluster.add_node(2)
    function, settings = partial(meet, place.folder, 2), {"device": "cpu", "cpus_per_worker": 2}
    run = place.run(mapping, function, ["a"], settings, prepare=impatient, variables=cluster.variables)
    run.until((place.folder / "a.here").exists)
    node.kill()
    assert "lost every node with 2 CPU" in run.refusal()


def test_workers_end_with_their_driver(cluster, place):
    run = place.run(mapping, partial(meet, place.folder, 2), ["a"], {}, variables=cluster.variables)
    here = place.folder / "a.here"
    worker = psutil.Process(int(run.until(lambda: here.exists() and here.read_text())))
    os.kill(run.pid, signal.SIGKILL)
    worker.wait(PATIENCE)


def test_a_sweep_gives_the_table_of_one_process(cluster, place):
    make_cache(place.cache)
    file = place.folder / "sweep.toml"
    file.write_text(
        "ways = [2]\nshots = [1]\nepisodes = 50\n"
        '[[row]]\nname = "frozen"\nsettings = {method = "clip-freeze"}\n'
        '[[row]]\nname = "trained"\nsettings = {method = "clip-fsar", steps = 2, ways = 2}\n'
    )

    def table(name, *flags, **options):
        arguments = ["sweep", file, "--cache", place.cache, "--out", place.folder / name, "--json", *flags]
        run = place.run(fsar, *arguments, **options).end(0)
        return run.stdout.replace(str(place.folder / name), ""), "A worker with" in run.stderr

    expected, _ = table("local", *ON_CPUS)
    assert len(json.loads(expected)) == 2
    assert table("spread", "--ray", *ON_CPUS, variables=cluster.variables) == (expected, True)


def test_a_late_node_is_used_and_the_job_outlasts_it_and_a_killed_actor(cluster, place, calm):
    place.order("wait", 31, 47, 49)
    run = place.start(*ON_CPUS, variables=cluster.variables)
    run.until(lambda: place.decoded(31) and place.decoded(47))
    assert place.committed() == set(range(16))
    node = cluster.add_node(1)
    ((late, _),) = run.until(lambda: place.decoded(49))
    assert late in {process.pid for process in node.processes()}
    os.kill(place.decoded(31)[0][0], signal.SIGKILL)
    node.kill()
    place.release()
    assert json.loads(run.end(0).stdout)["extracted"] == VIDEOS
    assert [len(place.decoded(row)) for row in (*range(16), 31, 47, 49)] == [1] * 16 + [2] * 3
    place.assert_undisturbed(calm)


def test_a_sweep_into_a_folder_that_a_node_lacks_is_refused(place):
    out = place.folder / "on-the-driver"
    out.mkdir()
    hide = hiding(out)
    make_cache(place.cache)
    file = place.folder / "sweep.toml"
    file.write_text('[[row]]\nname = "frozen"\nsettings = {method = "clip-freeze"}\n')
    with closing(Cluster()) as cluster:
        cluster.start_head("--num-cpus=0", "--num-gpus=0", "--include-dashboard=false")
        cluster.add_node(1, wrapper=hide)
        arguments = ["sweep", file, "--cache", place.cache, "--out", out, "--ray"]
        run = place.run(fsar, *arguments, variables=cluster.variables)
        assert f"does not see {out} as the driver does" in run.refusal()
    assert (run.stdout, list(out.iterdir())) == ("", [])


def hiding(folder):
    """The start of a command that finds `folder` empty."""
    hide = ["unshare", "-rm", "sh", "-ec", 'mount -t tmpfs none "$0"; exec "$@"', str(folder)]
    if subprocess.run(["env", *hide, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    return hide


def test_a_node_that_lacks_the_cache_the_videos_or_the_weights(cluster, place, calm, tiny):
    hidden = place.folder / "on-the-head"
    other = calm.like(hidden)
    (hidden / "dino").symlink_to(tiny.dino)
    node = cluster.add_node(2, wrapper=hiding(hidden))
    try:
        for flags, words in [
            (["--cache", other.cache], f"does not see the cache {other.cache}"),
            (["--data", other.data], f"cannot see {other.data}"),
            (["--dino", hidden / "dino"], "lacks weights that the driver has"),
        ]:
            run = place.start(*flags, *ON_CPUS, "--cpus-per-worker", "2", variables=cluster.variables)
            assert words in run.refusal()
    finally:
        node.kill()


@pytest.mark.parametrize("flag", ["--cache", "--data", "--splits", "--tracker-weights", "--dino"])
def test_a_relative_path_in_a_job(place, tiny, flag):
    (place.folder / "copy").mkdir()
    (place.folder / "copy/here").symlink_to(tiny.dino)
    job = {"RAY_JOB_CONFIG_JSON_ENV_VAR": json.dumps({"runtime_env": {"working_dir": "gcs://copy.zip"}})}
    run = place.start(flag, "here", prepare=partial(os.chdir, place.folder / "copy"), variables=job)
    assert f"Give {flag} as an absolute path" in run.refusal(2)
    assert not place.cache.exists()


def autoscaling(address):
    """Up to two nodes of one CPU, which Ray's own provider for tests starts on this machine."""
    commands = ["initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"]
    worker = {"resources": {"CPU": 1, "object_store_memory": 10**8}, "node_config": {}, "max_workers": 2}
    return {
        **{f"{kind}_commands": [] for kind in commands},
        "file_mounts": {},
        "cluster_synced_files": [],
        "cluster_name": "test",
        "max_workers": 2,
        "provider": {
            "type": "external",
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "gcs_address": address,
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "launch_multiple": True,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": worker,
        },
    }


def test_an_autoscaler_is_asked_for_nodes(place):
    head = "f" * 51 + "0" * 5  # the id that this provider expects
    with closing(Cluster()) as cluster:
        config = place.folder / "cluster.json"
        config.write_text(json.dumps(autoscaling(cluster.address)))
        variables = {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1"}
        variables |= {"RAY_CLOUD_INSTANCE_ID": head, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": head}
        cluster.start_head(
            *("--num-cpus=0", "--num-gpus=0", "--include-dashboard=false", f"--autoscaling-config={config}"),
            variables=variables | {"AUTOSCALER_UPDATE_INTERVAL_S": "1"},
        )
        run = partial(
            place.run, mapping, partial(meet, place.folder, 2), list("abc"), variables=cluster.variables
        )
        assert "room for 0 workers with 1 GPU" in run({"device": "cuda"}).refusal()
        assert len(json.loads(run({}).end(0).stdout)) == 3


@pytest.fixture
def alone(cluster, place):
    """A user with no RAY_ADDRESS, on a machine where some other Ray happens to run."""
    home = place.folder / "home"
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    folder = cluster.home / "t"
    folder.mkdir(exist_ok=True)
    yield {"HOME": str(home), "RAY_TMPDIR": str(folder)}
    assert [path.name for path in home.iterdir()] == ["ray_bootstrap_config.yaml"]
    assert not list(folder.iterdir())


def test_a_private_ray_keeps_to_itself_and_resumes_after_ctrl_c(place, calm, alone):
    place.order("wait", 49)
    run = place.start("--ray", "--workers", "1", *ON_CPUS, variables=alone)
    run.until(lambda: len(place.committed()) == 48 and place.decoded(49))
    processes = {process.name(): process for process in run.children()}
    assert beyond_loopback([*run.children(), psutil.Process(run.pid)]) == set()
    head = processes["gcs_server"].environ()
    assert (head["RAY_AUTH_MODE"], head["RAY_USAGE_STATS_ENABLED"]) == ("token", "0")
    assert head["HOME"] != alone["HOME"]
    assert Path(head["HOME"], "ray_bootstrap_config.yaml").is_file()
    os.killpg(run.pid, signal.SIGINT)
    assert "the same command resumes" in run.end(1).stderr
    assert "will be retried" not in run.stderr
    place.release()
    assert place.extract("--ray", "--workers", "1", *ON_CPUS, variables=alone)["extracted"] == 2
    place.assert_undisturbed(calm)


def test_a_private_ray_has_the_users_home_and_ends_with_a_killed_driver(place, alone):
    run = place.run(mapping, partial(meet, place.folder, 2), ["a"], {}, variables=alone)
    here = place.folder / "a.here"
    worker = psutil.Process(int(run.until(lambda: here.exists() and here.read_text())))
    assert Path(place.folder, "a.home").read_text() == alone["HOME"]
    os.kill(run.pid, signal.SIGKILL)
    run.end(-signal.SIGKILL)
    worker.wait(PATIENCE)
