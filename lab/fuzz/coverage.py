"""One parser under atheris, which takes over the process."""

import sys
from pathlib import Path

import atheris

LIBFUZZER_OPTIONS = ["-max_len=4096", "-timeout=20", "-rss_limit_mb=2048", "-verbosity=0", "-print_final_stats=1"]


def main(name: str, directory: str, seconds: str, seed: str) -> None:
    with atheris.instrument_imports(include=["shadowpost", "tomllib"]):
        from lab.fuzz.parsers import TARGETS
    check, samples = TARGETS[name]
    corpus = Path(directory, "corpus")
    corpus.mkdir()
    for index, sample in enumerate(samples):
        (corpus / str(index)).write_bytes(sample)
    options = [f"-max_total_time={seconds}", f"-seed={seed}", f"-artifact_prefix={directory}/", *LIBFUZZER_OPTIONS]
    atheris.Setup([name, str(corpus), *options], check)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
