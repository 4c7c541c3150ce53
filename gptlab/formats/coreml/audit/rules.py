"""Every rule of the audit, in the order of its findings. Importing this imports torch."""

from gptlab.formats.coreml.audit import Rules, neural_engine, structure, weights

ALL = Rules(structure.RULES + weights.RULES + neural_engine.ALL)
