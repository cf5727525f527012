"""Running a problem on tensors: prepared calls, autograd and the choice of substeps."""
