# We use a few private names of aiohttp, urllib3 and uvicorn, which a minor release may change.
name: Newest HTTP libraries

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  transports:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v6
      - run: uv run --upgrade --prerelease allow pytest tests/transport tests/gateway
