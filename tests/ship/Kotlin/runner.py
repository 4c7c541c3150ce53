"""ExecuTorch's own runner, behind the stand-in for its Android library. A message is a line."""

import os
import sys

answers = os.fdopen(os.dup(1), "w", buffering=1)
os.dup2(2, 1)  # the runner prints what it writes


def hand_over(piece):
    print("piece", piece.encode().hex(), file=answers)
    if input() == "stop":
        runner.stop()


if __name__ == "__main__":
    from executorch.extension.llm.custom_ops import custom_ops  # noqa: F401
    from executorch.extension.llm.runner import GenerationConfig, TextLLMRunner

    runner = TextLLMRunner(*sys.argv[1:])
    print("loaded", file=answers)
    while True:
        if (command := input()) == "reset":
            runner.reset()
            continue
        length, temperature, echo, prompt = command.split()
        config = GenerationConfig(
            seq_len=int(length), temperature=float(temperature), echo=echo == "true"
        )
        try:
            runner.generate(bytes.fromhex(prompt).decode(), config, hand_over)
            print("done", file=answers)
        except RuntimeError:
            print("failed", file=answers)
