name: test
on: [push, pull_request]
permissions:
  contents: read
jobs:
  # Each job can pass by itself. Only the first expects the portable runtime's figures.
  test:
    name: ${{ matrix.target }} on ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, target: test }
          - { os: ubuntu-latest, target: test-swift }
          - { os: macos-15, target: test-macos }
          - { os: macos-15, target: test-swift }
          - { os: macos-15, target: test-ios }
          - { os: macos-15, target: spike }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: make ${{ matrix.target }}
      - if: matrix.target == 'spike'
        uses: actions/upload-artifact@v4
        with:
          name: spike
          path: spike/
          if-no-files-found: error
