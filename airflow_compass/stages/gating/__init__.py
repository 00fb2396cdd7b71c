"""The parts of the gate stage: its kinds of check, what holds a model, and what plan can say beforehand."""
