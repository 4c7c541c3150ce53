"""The steps that make Apple's next log show what this one hides."""

import plistlib
from dataclasses import dataclass
from typing import NamedTuple

SHOW = {"Enable-Private-Data": True}
PROFILE_WARNING = (
    "Remove this profile when you are done: until then, every app's private data reaches the "
    "Mac's log. We have not confirmed that macOS accepts an unsigned profile."
)
PROFILE = {
    "PayloadType": "Configuration",
    "PayloadIdentifier": "gptlab.logging.profile",
    "PayloadUUID": "317CFF50-CA62-5E62-B93F-E110A7DF6CCD",
    "PayloadVersion": 1,
    "PayloadDisplayName": "Show private log data (remove after debugging)",
    "PayloadDescription": PROFILE_WARNING,
    "PayloadContent": [
        {
            "PayloadType": "com.apple.system.logging",
            "PayloadIdentifier": "gptlab.logging.private",
            "PayloadUUID": "BB536A17-BF69-5AE2-B5A5-0103BACDDB46",
            "PayloadVersion": 1,
            "System": SHOW,
        }
    ],
}

ADD_ENTRY = "Add this entry to the app's Info.plist, for debug builds only."
MARK_PUBLIC = "In your own log calls, mark the values that you need with privacy: .public."
ADD_PROFILE = (
    "If the app runs on a Mac, save this as a .mobileconfig file and install it. It does nothing "
    f"for an iPhone. {PROFILE_WARNING}"
)
RUN_AGAIN = (
    "Launch the app from Xcode, repeat what you did, and read the new log. Attaching Xcode later "
    "is reported not to show the values. WebKit prints its frames unmasked to Xcode's console."
)
RUN_ATOS = (
    "To name the stack frames, run these on a Mac, beside the dSYM files of the same build. "
    "./Symbols is in the device's folder under ~/Library/Developer/Xcode/iOS DeviceSupport. "
    "Where one says LOAD_ADDRESS, take it from a crash report or the debugger's image list command."
)
NOTHING = "There is nothing to reveal: Android does not hide values in its log."


class Step(NamedTuple):
    text: str
    code: str = ""


@dataclass(frozen=True, repr=False)
class Reveal:
    """The steps and files that show `<private>` values. An Android log has none."""

    info_plist: str = ""  # the entry for the app's Info.plist
    profile: str = ""  # for a Mac, to save as NAME.mobileconfig
    atos: str | None = None  # one command a line, for each binary
    steps: tuple[Step, ...] = ()

    def __repr__(self) -> str:
        lines = [f"{n}. {step.text}\n{step.code}".strip() for n, step in enumerate(self.steps, 1)]
        return "\n".join(lines) or NOTHING

    def _repr_html_(self) -> str:
        from gptlab.ui.display import render

        return render("logs.reveal", self.steps, NOTHING)


def reveal(subsystems: list[str], atos: str | None, platform: str | None) -> Reveal:
    if platform == "Android":
        return Reveal()
    entry = {"OSLogPreferences": {name: {"DEFAULT-OPTIONS": SHOW} for name in subsystems}}
    info_plist = plistlib.dumps(entry).decode()
    profile = plistlib.dumps(PROFILE).decode()
    steps = [Step(ADD_ENTRY, info_plist), Step(MARK_PUBLIC)]
    if platform != "iOS":
        steps.append(Step(ADD_PROFILE, profile))
    steps.append(Step(RUN_AGAIN))
    if atos:
        steps.append(Step(RUN_ATOS, atos))
    return Reveal(info_plist, profile, atos, tuple(steps))
