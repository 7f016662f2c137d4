"""Show on a local Ray cluster that replicas read each other's shadows, and that killing one loses no request.

    python -m lab.cluster

Ray's replicas listen on every interface, whatever the settings. So all of this runs in a Linux network namespace that
has only loopback, and the model must already be cached.
"""

import argparse
import asyncio
import base64
import os
import pkgutil
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from lab import round_trip
from shadowpost import bags
from shadowpost.api import create_client
from shadowpost.client.engine_protocol import Engine
from shadowpost.client.settings import EngineSettings
from shadowpost.core.keys import Key
from shadowpost.engine.local_engine import LocalEngine
from shadowpost.engine.model.paths import get_cache_directory
from shadowpost.engine.server.backend import ServerBackend
from shadowpost.engine.server.certificate import generate_key_and_certificate
from shadowpost.engine.server.server import EngineServer

REPLICA_COUNT = 2
RAY_ADDRESS = "127.0.0.1:6379"
MAX_READS = 40  # Ray picks among idle replicas at random
POLL_SECONDS = 0.05
# The PID namespace kills every Ray process when this one exits, for any reason.
UNSHARE_COMMAND = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
RAY_START_ARGUMENTS = [
    "start",
    "--head",
    "--node-ip-address=127.0.0.1",
    "--include-dashboard=false",
    "--disable-usage-stats",
]

Stats = dict[str, dict[str, float]]


def require_condition(condition: object, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


class ClusterTrial:
    def __init__(self, client: Engine, cluster: ServerBackend) -> None:
        self.client = client
        self.cluster = cluster
        self.key = Key.generate()
        self.bags = bags.BagLibrary().topics[:2]
        self.sensitive_values = [self.key.to_bytes(), self.key.words.encode()]

    async def split_secret(self) -> tuple[bytes, str]:
        secret = secrets.token_hex(6).encode()
        self.sensitive_values.append(secret)
        shadows = await self.client.split_secret(secret, 2, self.bags, self.key)
        return secret, round_trip.join_messages(shadows)

    async def check_recovery(self, secret: bytes, text: str) -> None:
        round_trip.check_secret(await round_trip.recover_secret(self.client, text, self.key), secret)

    async def wait_for_stats(self, condition: Callable[[Stats], bool]) -> Stats:
        while not condition(stats := await self.cluster.get_stats()):  # noqa: ASYNC110
            await asyncio.sleep(POLL_SECONDS)
        return stats

    async def check_cross_replica_read(self) -> None:
        secret, text = await self.split_secret()
        stats = await self.cluster.get_stats()
        writer, reader = sorted(stats, key=lambda name: -stats[name]["calls_total"])
        for _ in range(MAX_READS):
            scan_result = await self.client.scan_text(text, [self.key])
            if (await self.cluster.get_stats())[reader]["calls_total"]:
                recovered = await self.client.recover_secret([found.share for found in scan_result.messages])
                round_trip.check_secret(recovered.secret, secret)
                print(
                    f"Process {_parse_pid(writer)} wrote two shadows, process {_parse_pid(reader)} read them: the "
                    "secret is back."
                )
                return
        raise RuntimeError("No read reached the other replica.")

    async def check_cancellation(self) -> None:
        call = asyncio.create_task(self.client.split_secret(secrets.token_bytes(1000), 2, self.bags, self.key))
        await self.wait_for_stats(lambda stats: _count_requests(stats) > 0)
        call.cancel()
        started_at = time.monotonic()
        await self.wait_for_stats(lambda stats: len(stats) == REPLICA_COUNT and _count_requests(stats) == 0)
        print(f"A cancelled call stopped on its replica within {time.monotonic() - started_at:.2f} s.")

    async def kill_under_load(self, request_count: int) -> None:
        load = asyncio.gather(*(self.split_secret() for _ in range(request_count)))
        stats = await self.wait_for_stats(lambda stats: _count_requests(stats) == request_count or load.done())
        target = max(stats, key=lambda name: stats[name]["requests"])
        require_condition(
            stats[target]["requests"] and not load.done(), "The load ended before a replica could be killed."
        )
        os.kill(_parse_pid(target), signal.SIGKILL)
        print(
            f"Killed process {_parse_pid(target)}, which held {stats[target]['requests']:g} of {request_count} splits."
        )
        results = await load
        await asyncio.gather(*(self.check_recovery(secret, text) for secret, text in results))
        print(f"All {len(results)} splits were answered, with the client's retries off, and every secret is back.")
        await self.wait_for_stats(lambda stats: len(stats) == REPLICA_COUNT and target not in stats)
        print("Ray replaced the replica.")

    def check_no_leaks(self, directory: Path) -> None:
        files = [path for path in directory.rglob("*") if path.is_file()]
        for path in files:
            data = path.read_bytes()
            require_condition(
                not any(raw in data or base64.b64encode(raw) in data for raw in self.sensitive_values),
                f"{path} contains a secret or a key.",
            )
        print(f"No secret or key is in Ray's {len(files)} files.")


def _parse_pid(replica: str) -> int:
    return int(replica.rpartition(":")[2])


def _count_requests(stats: Stats) -> float:
    return sum(metrics["requests"] for metrics in stats.values())


async def _run_trial(cluster: ServerBackend, settings: EngineSettings, request_count: int, directory: Path) -> None:
    server = EngineServer(settings, cluster)
    client = create_client(EngineSettings(url=server.url, token_file=settings.token_file, retry_seconds=0))
    async with asyncio.TaskGroup() as group:
        group.create_task(server.run_until_stopped())
        await server.ready_event.wait()
        trial = ClusterTrial(client, cluster)
        await trial.check_cross_replica_read()
        await trial.check_cancellation()
        await trial.kill_under_load(request_count)
        await client.close()
        server.should_exit = True
    trial.check_no_leaks(directory)


def run_in_namespace() -> None:
    """Start Ray and run the checks. `main` calls this inside the namespaces."""
    directory, request_count, engine = sys.argv[1:]
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    resource_options = [f"--num-cpus={REPLICA_COUNT}", "--num-gpus=0", f"--object-store-memory={100 * 2**20}"]
    ray = [sys.executable, "-m", "ray.scripts.scripts"]
    subprocess.run(
        [*ray, *RAY_START_ARGUMENTS, *resource_options, f"--temp-dir={directory}"],
        check=True,
        stdout=subprocess.DEVNULL,
    )

    from shadowpost.engine.server.ray_cluster import RayCluster

    settings = EngineSettings(
        port=0, token_file=Path(directory, "engine-token"), replicas=REPLICA_COUNT, ray_address=RAY_ADDRESS
    )
    cluster = RayCluster(settings, pkgutil.resolve_name(engine) if engine else partial(LocalEngine, "cpu"))
    asyncio.run(_run_trial(cluster, settings, int(request_count), Path(directory)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--requests", type=int, default=6, choices=range(2, 33), metavar="2..32")
    parser.add_argument("--seconds", type=float, default=600, help="timeout in seconds")
    parser.add_argument("--engine", default="", metavar="MODULE:CLASS", help="an engine to use instead of the real one")
    options = parser.parse_args()
    environment = os.environ | {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "none",  # otherwise Ray reports that its statistics are disabled
        "RAY_USE_TLS": "1",
        "XDG_CACHE_HOME": str(get_cache_directory().parent),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this is what keeps Ray's address on loopback
        "HF_HUB_OFFLINE": "1",
    }
    with tempfile.TemporaryDirectory() as directory:
        # Without this file in its home directory, Ray's head queries cloud metadata addresses.
        Path(directory, "ray_bootstrap_config.yaml").write_text("{}")
        tls_path = Path(directory, "ray.pem")
        tls_path.write_bytes(generate_key_and_certificate())
        environment |= dict.fromkeys(("RAY_TLS_SERVER_CERT", "RAY_TLS_SERVER_KEY", "RAY_TLS_CA_CERT"), str(tls_path))
        environment["HOME"] = directory
        inner_command = [sys.executable, "-uc", "import lab.cluster; lab.cluster.run_in_namespace()"]
        command = [*UNSHARE_COMMAND, *inner_command, directory, str(options.requests), options.engine]
        try:
            sys.exit(subprocess.run(command, env=environment, timeout=options.seconds).returncode)
        except subprocess.TimeoutExpired:
            sys.exit(f"The trial did not finish in {options.seconds:g} s.")


if __name__ == "__main__":
    main()
