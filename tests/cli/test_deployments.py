"""The command lines in workers/ are run as they stand, but on a free port of loopback."""

import configparser
import shlex
import subprocess
from pathlib import Path
from typing import NamedTuple

import httpx
import pytest
import yaml

from queuety_async import Queuety
from tests.support.servers import free_port, wait_until

WORKERS = Path(__file__).parents[2] / "workers"


class Deployment(NamedTuple):
    command: list[str]
    stop_seconds: int
    requires_url: bool
    paths: tuple[str, ...] = ("/health",)
    check: tuple[str, ...] = ()


def systemd():
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(WORKERS / "queuety-worker.service")
    service = unit["Service"]
    required = not service["EnvironmentFile"].startswith("-")
    return Deployment(shlex.split(service["ExecStart"]), int(service["TimeoutStopSec"]), required)


def compose():
    service = yaml.safe_load((WORKERS / "compose.yaml").read_text())["services"]["worker"]
    return Deployment(
        service["command"],
        int(service["stop_grace_period"].removesuffix("s")),
        service["environment"]["QUEUETY_REDIS_URL"].startswith("${QUEUETY_REDIS_URL:?"),
        check=service["healthcheck"]["test"][2:],
    )


def kubernetes():
    pod = yaml.safe_load((WORKERS / "kubernetes.yaml").read_text())["spec"]["template"]["spec"]
    [container] = pod["containers"]
    [url] = [each for each in container["env"] if each["name"] == "QUEUETY_REDIS_URL"]
    probes = [container[probe]["httpGet"]["path"] for probe in ("readinessProbe", "livenessProbe")]
    return Deployment(
        container["command"] + container["args"],
        pod["terminationGracePeriodSeconds"],
        not url["valueFrom"]["secretKeyRef"].get("optional"),
        (*probes, "/metrics"),
    )


@pytest.mark.parametrize("read", [systemd, compose, kubernetes])
def test_a_deployment_serves_work_is_healthy_and_stops_in_time(read, cli, start, spawn):
    deployment, port = read(), free_port()
    command = deployment.command
    assert deployment.requires_url
    assert deployment.stop_seconds >= int(command[command.index("--grace") + 1]) + 10

    def local(words):
        return [word.replace("8378", str(port)).replace("0.0.0.0", "127.0.0.1") for word in words]

    worker = start(*local(command[1:]), cwd=WORKERS, env={"QUEUETY_NAMESPACE": cli.namespace})
    sender = Queuety()
    job = cli.inside(sender.job(name="ping")(lambda: None).enqueue, sender)
    assert cli.json("jobs", "result", job.id, "--timeout", 60).startswith("pong")
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
        wait_until(lambda: all(client.get(path).is_success for path in deployment.paths), 60)
    if deployment.check:
        assert spawn(*local(deployment.check)).wait(60) == 0
    worker.process.terminate()
    assert worker.ended() == 0
    if deployment.check:
        assert spawn(*local(deployment.check), stderr=subprocess.DEVNULL).wait(60) == 1


def test_the_entry_module_refuses_to_run_without_a_url(start):
    worker = start("worker", "main:app", cwd=WORKERS, env={"QUEUETY_REDIS_URL": ""})
    assert worker.ended() == 1
    assert worker.text.startswith("Set QUEUETY_REDIS_URL")
