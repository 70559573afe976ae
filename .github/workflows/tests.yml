name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Set up as the README says
        run: python scripts/set_up.py
      - name: Install what the tests need
        run: python -m pip install --editable ".[dev]"
      - name: Train on digits
        run: sightsmith demo
      - name: Test
        run: python -m pytest --numprocesses 3 --dist worksteal -m "not slow"
