// The few calls that PyTorch makes to CUDA's driver, and not to its runtime.
#include <cuda.h>
#include <dlfcn.h>

#include "state.h"

namespace simgpu {

static CUresult not_in_this_driver() {
  return CUDA_ERROR_NOT_SUPPORTED;
}

extern "C" {

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned*, int* is_active) {
  Lock lock(state.mutex);
  *is_active = state.contexts.count(device);
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = reinterpret_cast<CUcontext>(&state);  // callers only ask whether there is one
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext) {
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult, const char** text) {
  *text = "simulated driver error";
  return CUDA_SUCCESS;
}

// PyTorch looks up many functions that it never calls, so every name is found.
Error cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                       unsigned long long, int* status) {
  *function = dlsym(RTLD_DEFAULT, name);
  if (!*function) *function = reinterpret_cast<void*>(not_in_this_driver);
  if (status) *status = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

}  // extern "C"
}  // namespace simgpu
