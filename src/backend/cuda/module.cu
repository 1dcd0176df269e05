// libquantry-cuda.so. Start with backend.cuh.
#include "backend/cuda/libraries.cuh"
// The kernels build on those.
#include "backend/cuda/backend.cuh"
