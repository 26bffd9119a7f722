import reference
import torch

swiglu = torch.compile(reference.swiglu)
swiglu_backward = torch.compile(reference.swiglu_backward)
