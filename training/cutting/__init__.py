"""Cuts a finished model in two, and learns the bottleneck between the halves.

`sources` loads the model, `graphs` traces it and `places` finds where it can be cut. `activations` records what the
model does with the samples, from which `distilling` trains a `codec`. `exporting` and `comparing` finish the release.
"""
