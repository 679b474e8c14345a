# The simulated GPU box: a stand-in CUDA runtime, and gpusim, which runs programs against it.
