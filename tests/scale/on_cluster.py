"""Start a one-node Ray or Slurm cluster. Predict on it with a worker killed midway; train; and compare.

test_clusters.py runs this in namespaces of its own: the only network there is loopback, and every daemon ends
with this process.
"""

import os
import secrets
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import psutil
from blobs import blobs, save_data
from cohorts import DEADLY_ONCE, PLUGIN, contents, save_model, save_scans, whole_masks

import legonet
from legonet.core.jobs import Executor, on_slurm

kind, home = sys.argv[1], Path.home()


def start_ray():
    # With usage statistics and the dashboard off, Ray still asks the clouds' metadata addresses where it is,
    # unless this file tells it; and it finds its own address by way of 8.8.8.8, unless it is to stay local.
    config = home / "ray_bootstrap_config.yaml"
    config.write_text("provider: {type: local}")
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    from ray._common.usage import usage_lib
    from ray._private import ray_constants

    with mock.patch.object(usage_lib, "get_cloud_from_metadata_requests") as probe:
        usage_lib.get_cluster_config_to_report(str(config))
    assert not probe.called and not ray_constants.ENABLE_RAY_CLUSTER, "This Ray needs other switches."
    options = "--head --node-ip-address=127.0.0.1 --port=6390 --num-cpus=2 --object-store-memory=80000000"
    options += f" --disable-usage-stats --include-dashboard=false --no-monitor --temp-dir={home}/r"
    subprocess.run([sys.executable, "-m", "ray.scripts.scripts", "start", *options.split()], check=True)
    return Executor("ray", 2, ray_address="127.0.0.1:6390")


def start_slurm():
    # Slurm resolves nothing, not even 127.0.0.1, on a machine whose only address is that one.
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
    (home / "munge.key").touch(0o600)
    (home / "munge.key").write_bytes(secrets.token_bytes(64))
    files = [f"--{name}-file={home}/munge.{name}" for name in ("key", "pid", "log", "seed")]
    subprocess.run(["munged", "--force", f"--socket={home}/munge", *files], check=True)
    (home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (home / "slurm.conf").write_text(f"""
        ClusterName=test
        SlurmctldHost=localhost(127.0.0.1)
        CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
        AuthInfo=socket={home}/munge
        SlurmUser=root
        StateSaveLocation={home}/state
        SlurmdSpoolDir={home}/spool
        SlurmctldPidFile={home}/slurmctld.pid
        SlurmdPidFile={home}/slurmd.pid
        ProctrackType=proctrack/pgid
        SelectType=select/cons_tres
        SelectTypeParameters=CR_CPU
        SchedulerParameters=batch_sched_delay=0,sched_interval=1
        SlurmdParameters=config_overrides
        NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
        PartitionName=all Nodes=localhost Default=YES
    """)
    os.environ["SLURM_CONF"] = str(home / "slurm.conf")
    for daemon in ("slurmctld", "slurmd"):
        subprocess.Popen([daemon, "-D"])
    on_slurm._QUEUE_PAUSE_S = on_slurm._DISK_LAG_S = 0.3
    return Executor("slurm", 2, slurm={"cpus-per-task": "1", "time": "5"})


def main():
    assert os.getppid() == 1 and set(psutil.net_if_addrs()) <= {"lo"}, "Run this through test_clusters.py."
    socket.sethostname("localhost")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # Names are looked up in /etc/hosts alone. These mounts are seen by this namespace only.
    for name, text in {"nsswitch.conf": "hosts: files\n", "resolv.conf": "nameserver 127.0.0.1\n"}.items():
        (home / name).write_text(text)
        subprocess.run(["mount", "--bind", home / name, f"/etc/{name}"], check=True)
    os.environ.update(STUB_LOADS=str(home / "loads"), STUB_ARMED=str(home / "armed"))
    executor = start_ray() if kind == "ray" else start_slurm()
    check_predict(executor)
    check_training(executor)


def check_predict(executor):
    save_model(home / "model")
    save_scans(home / "scans", 6, marked={1: DEADLY_ONCE})
    (home / "armed").touch()

    result = legonet.predict("model", "scans", out="out", plugins=[PLUGIN], device="cpu", executor=executor)
    assert not (home / "armed").exists(), "No worker was killed."
    assert not result.failed and whole_masks(home / "out") == list(range(6))
    loads = (home / "loads").read_text().split()
    assert len(loads) == len(set(loads))
    assert not list((home / "out").rglob("*.pkl"))
    legonet.predict("model", "scans", out="local", plugins=[PLUGIN], device="cpu")
    assert contents(home / "out") == contents(home / "local")


def weights(folder):
    return [path.read_bytes() for path in sorted(folder.rglob("weights.safetensors"))]


def check_training(executor):
    data, tiny = save_data(home / "data", blobs(4)), {"steps": 3, "folds": 2, "fold": "all"}
    # This process must not plan, since a login node is unlike the workers.
    with mock.patch("legonet.api._workshop.make_plan", side_effect=AssertionError):
        legonet.train(data, out="there/run", executor=executor, **tiny)
    legonet.train(data, out="here/run", **tiny)
    for out, where in (("there/study", executor), ("here/study", "local")):
        legonet.compare(data, models=["auto", "auto:seed=1"], out=out, executor=where, **tiny)
    assert len(weights(home / "here")) == 3 and weights(home / "there") == weights(home / "here")


if __name__ == "__main__":
    main()
