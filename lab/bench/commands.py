"""Measures the command line and the HTTP server, each in its own process. Assumes Linux's `ru_maxrss` in KiB."""

import asyncio
import os
import re
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from huggingface_hub.constants import HF_HOME

from lab import round_trip
from lab.bench import speed
from lab.bench.measurement import BenchmarkContext, Measurement, measure_time
from shadowpost.api import create_client
from shadowpost.client.settings import EngineSettings
from shadowpost.core.keys import Key

EXECUTABLE = str(Path(sys.executable).with_name("shadowpost"))
PEAK_MEMORY_SCRIPT = (  # an intermediate process, because a child inherits its parent's peak
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "print('peak', resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"
)
URL_VARIABLE, TOKEN_FILE_VARIABLE = "SHADOWPOST_ENGINE__URL", "SHADOWPOST_ENGINE__TOKEN_FILE"
SPLIT_ARGUMENTS = "split", "-k", "3", "-n", "5"


class CommandRun(NamedTuple):
    seconds: float
    gigabytes: float
    output: bytes


def run_command(*arguments: str, stdin: bytes = b"", **environment: str) -> CommandRun:
    command, start = [sys.executable, "-S", "-c", PEAK_MEMORY_SCRIPT, EXECUTABLE, *arguments], time.perf_counter()
    process = subprocess.run(command, input=stdin, env=os.environ | environment, capture_output=True, check=True)
    return CommandRun(
        time.perf_counter() - start, int(re.findall(rb"peak (\d+)", process.stderr)[-1]) * 1024e-9, process.stdout
    )


@contextmanager
def create_key_file() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "key")).write_text(Key.generate().words)
        yield f"--key-file={path}"


def run_round_trip(secret: bytes, shadow_count: int = 3, **environment: str) -> tuple[CommandRun, CommandRun]:
    with create_key_file() as key:
        split = run_command(*SPLIT_ARGUMENTS, key, stdin=secret, **environment)
        lines = split.output.splitlines()
        recover = run_command("recover", key, stdin=b"\n".join(lines[: len(lines) * shadow_count // 5]), **environment)
    round_trip.check_secret(recover.output, secret)
    return split, recover


async def measure_cold_start(context: BenchmarkContext) -> AsyncIterator[Measurement]:
    warm = await speed.measure_warm_engine(context.engine, 10)
    splits, recoveries = zip(*(run_round_trip(round_trip.generate_password()) for _ in range(10)), strict=True)
    for name, runs, base in ("split", splits, warm.split_seconds), ("recover", recoveries, warm.recover_seconds):
        yield Measurement(f"`{name}`, model cached", seconds := fmean(r.seconds for r in runs), "s")
        yield Measurement("More than warm", seconds - base, "s", maximum=1)
    for command in "--help", "topics":
        yield Measurement(f"`{command}`", median(run_command(command).seconds for _ in range(9)), "s", maximum=0.4)
    yield Measurement("Peak memory of `split`", max(r.gigabytes for r in splits), "GB", maximum=1.5)
    with tempfile.TemporaryDirectory() as empty_cache:
        first, _ = run_round_trip(round_trip.generate_password(), XDG_CACHE_HOME=empty_cache, HF_HOME=HF_HOME)
    yield Measurement("The first `split` ever, after the download", first.seconds, "s")
    yield Measurement("Its peak memory", first.gigabytes, "GB", maximum=1.5)


async def measure_secret_sizes(_: BenchmarkContext) -> AsyncIterator[Measurement]:
    small, large = (run_round_trip(secrets.token_bytes(size)) for size in (400, 4096))
    for name, short, long in zip(("split", "recover"), small, large, strict=True):
        yield Measurement(f"`{name}`, 400 random bytes", short.seconds, "s")
        yield Measurement(f"`{name}`, 4,096 random bytes", long.seconds, "s")
        yield Measurement("Time, the one against the other", long.seconds / short.seconds, "x", maximum=10.24)
        yield Measurement("Memory, the one against the other", long.gigabytes / short.gigabytes, "x", maximum=10.24)
        yield Measurement("Peak memory at 4,096 bytes", long.gigabytes, "GB", maximum=1.5)


async def measure_ssh_key(_: BenchmarkContext) -> AsyncIterator[Measurement]:
    """Time an SSH key, which the model compresses. Decompression takes one model step per token."""
    secret = Ed25519PrivateKey.generate().private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
    splits, recoveries = zip(*(run_round_trip(secret, shadow_count) for shadow_count in (3, 5)), strict=True)
    yield Measurement(
        f"`split`, an Ed25519 SSH key of {len(secret)} bytes", split := fmean(r.seconds for r in splits), "s"
    )
    for shadow_count, recovery in zip((3, 5), recoveries, strict=True):
        yield Measurement(f"`recover`, from {shadow_count} shadows", recovery.seconds, "s")
        yield Measurement("Against the split", recovery.seconds / split, "x", maximum=1)


@contextmanager
def start_server() -> Iterator[dict[str, str]]:
    """Start `shadowpost engine`, and yield the environment variables that select it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [EXECUTABLE, "engine", "--port", str(port)]
    with tempfile.TemporaryDirectory() as directory:
        token_file = {
            TOKEN_FILE_VARIABLE: str(Path(directory, "token"))
        }  # the server creates it, and its certificate beside it
        with subprocess.Popen(command, env=os.environ | token_file, stderr=subprocess.PIPE, text=True) as process:
            try:
                if "Ready.\n" not in (process.stderr or ()):
                    raise RuntimeError("`shadowpost engine` exited before it was ready.")
                yield token_file | {URL_VARIABLE: f"https://127.0.0.1:{port}"}
            finally:
                process.terminate()


async def measure_http(_: BenchmarkContext) -> AsyncIterator[Measurement]:
    key = Key.generate()
    with start_server() as environment:
        client = create_client(
            EngineSettings(url=environment[URL_VARIABLE], token_file=Path(environment[TOKEN_FILE_VARIABLE]))
        )
        await round_trip.split_secret(client, round_trip.generate_password(), key)
        sequential = concurrent = 0.0
        for _round in range(3):
            passwords = [round_trip.generate_password() for _ in range(8)]
            sequential += (
                sum([(await measure_time(round_trip.split_secret(client, secret, key)))[0] for secret in passwords]) / 3
            )
            concurrent += (
                await measure_time(
                    asyncio.gather(*(round_trip.split_secret(client, secret, key) for secret in passwords))
                )
            )[0] / 3
        yield Measurement("Eight splits in turn", sequential, "s")
        yield Measurement("Eight splits at once", concurrent, "s")
        yield Measurement("At once, against in turn", sequential / concurrent, "x", minimum=2.5)
        splits, recoveries = zip(
            *(run_round_trip(round_trip.generate_password(), 3, **environment) for _ in range(5)), strict=True
        )
        yield Measurement("`split` as a client", fmean(r.seconds for r in splits), "s")
        yield Measurement("`recover` as a client", fmean(r.seconds for r in recoveries), "s")
        bulk = asyncio.create_task(round_trip.split_secret(client, secrets.token_bytes(4096), key))
        await asyncio.sleep(3)
        durations = [
            (await measure_time(round_trip.split_secret(client, round_trip.generate_password(), key)))[0]
            for _ in range(3)
        ]
        yield Measurement("A split while a 4,096-byte secret is being written", fmean(durations), "s")
        bulk.cancel()
        await asyncio.wait([bulk])
        await client.close()
