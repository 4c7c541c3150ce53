"""Apple's stack frames, and the commands that name those that a log leaves unnamed."""

import re
import shlex
from collections import defaultdict
from dataclasses import dataclass

SHARED_CACHE = 0x180000000  # on arm64 the system's libraries lie above this, and the app below
# A frame has a number, perhaps a binary (whose name can have spaces), an address and a symbol.
FRAME = re.compile(
    r"[ \t]*+(\d{1,4})[ \t]++(?:(\S++(?: \S++){0,4}?)[ \t]++)??(0x[0-9a-fA-F]{6,16})[ \t]++(\S.*)"
)
BASE_AND_OFFSET = re.compile(r"(0x[0-9a-fA-F]{2,16}) \+ \d")
BUNDLE = re.compile(r"([^/]+\.(?:app|appex|framework|xpc))/")


@dataclass
class StackFrame:
    number: int
    address: str
    symbol: str
    binary: str | None
    process: str | None
    load_address: str | None = None  # these three describe the binary
    path: str = ""
    arch: str = "arm64"

    @property
    def is_private(self) -> bool:
        return self.symbol.startswith("<private>")


def read_frame(line: str, process: str | None) -> StackFrame | None:
    found = FRAME.match(line)
    if not found:
        return None
    number, binary, address, symbol = found.groups()
    if binary in ("???", "<private>"):
        binary = None
    base = BASE_AND_OFFSET.match(symbol)  # an unsymbolicated frame shows its load address
    return StackFrame(int(number), address, symbol.strip(), binary, process, base and base[1])


def atos(frames: list[StackFrame], app: str | None) -> str | None:
    """Write a command for each binary, since atos looks every address up in a single file."""
    addresses = defaultdict(list)
    for frame in frames:
        is_masked = frame.is_private or frame.symbol.startswith(f"{frame.binary} + ")
        symbols = _symbols(frame, frame.process or app)
        if symbols and (is_masked or BASE_AND_OFFSET.match(frame.symbol)):
            base = frame.load_address or "LOAD_ADDRESS"
            addresses["atos", "-arch", frame.arch, "-o", symbols, "-l", base].append(frame.address)
    commands = [[*words, *dict.fromkeys(group)] for words, group in addresses.items()]
    return "\n".join(map(shlex.join, commands)) or None


def _symbols(frame: StackFrame, process: str | None) -> str | None:
    """Return where Xcode keeps a binary's symbols: in a dSYM, or in the device support folder."""
    if int(frame.address, 16) >= SHARED_CACHE:
        return frame.binary and f"./Symbols{frame.path or '/' + frame.binary}"
    binary = frame.binary or process or "App"
    if binary.endswith(".dylib"):
        bundle = binary
    elif bundles := BUNDLE.findall(frame.path):
        bundle = bundles[-1]
    else:
        bundle = f"{binary}.app" if process in (binary, None) else f"{binary}.framework"
    return f"./{bundle}.dSYM/Contents/Resources/DWARF/{binary}"
