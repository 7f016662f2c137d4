name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.14", "3.15"]
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: constraints.txt
      - name: Keep the model between runs
        uses: actions/cache@v5
        with:
          path: |
            ~/.cache/huggingface
            ~/.cache/shadowpost
          key: model-${{ hashFiles('src/shadowpost/core/suites.py') }}
      - name: Install the CPU build of PyTorch
        run: |
          python -m venv .venv
          .venv/bin/pip install --no-deps --constraint constraints.txt --index-url https://download.pytorch.org/whl/cpu torch
      - name: Install the emulator and the linker for the test of the Arm kernels
        run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends qemu-user binutils-aarch64-linux-gnu
      - run: make test
