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
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make test

  widgets7:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: command -v chromium # without it, the tests would be skipped
      - run: make test-widgets7

  lowest:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make test-lowest

  other-systems:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: windows-latest, bin: .venv/Scripts }
          - { os: macos-latest, bin: .venv/bin }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    steps:
      - run: git config --global core.autocrlf false # tests compare files byte for byte
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python install.py
      - run: ${{ matrix.bin }}/rlwb run 00
      - run: python install.py --dev
      - run: ${{ matrix.bin }}/pytest -q -m "not slow and not gpu" # these Macs report a GPU that cannot allocate
