# Copy to .github/workflows/. It needs no GPU: the CPU driver comes with clops.
name: kernels
on: [push, pull_request]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/cache@v4
        with:
          path: ~/.cache/clops
          key: clops-${{ github.sha }}
          restore-keys: clops-
      # In another project, give the path or git URL of clops in place of the dot.
      - run: pip install .
      - run: sh examples/ci.sh results
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: results
          path: results
