name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - name: Keep the pretrained weights between runs
        uses: actions/cache@v4
        with:
          path: ~/.cache/huggingface
          key: weights-${{ hashFiles('benchmark/backbones/weights.py') }}
      - run: make test
        env:
          PIP_NO_CACHE_DIR: "1"  # A second copy of PyTorch would crowd the runner's disk.
