// CUDA's calls about devices and errors. The figures that no variable sets are an H100's.
#include <cstdio>
#include <utility>

#include "queues.h"

namespace simgpu {

constexpr int CUDA_13 = 13000;

static Error refuse_compiled_kernel() {
  fprintf(stderr, "simgpu: a compiled kernel was launched; its operator is not simulated\n");
  return fail(cudaErrorNotSupported);
}

extern "C" {

Error cudaGetDeviceCount(int* count) {
  *count = device_count();
  return *count ? cudaSuccess : fail(cudaErrorNoDevice);
}

Error cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

Error cudaSetDevice(int device) {
  if (device < 0 || device >= device_count()) return fail(cudaErrorInvalidDevice);
  Lock lock(state.mutex);
  current_device = device;
  state.contexts.insert(device);
  return cudaSuccess;
}

Error cudaGetDeviceProperties(cudaDeviceProp* card, int device) {
  memset(card, 0, sizeof *card);
  int capability = capability_of(device);
  snprintf(card->name, sizeof card->name, "simulated sm_%d%s", capability, IS_DRY ? " (dry)" : "");
  card->uuid.bytes[0] = card_of(device);
  card->major = capability / 10;
  card->minor = capability % 10;
  card->totalGlobalMem = capacity_of(device);
  card->l2CacheSize = 50 << 20;
  card->multiProcessorCount = 132;
  card->warpSize = 32;
  card->maxThreadsPerBlock = 1024;
  card->maxThreadsPerMultiProcessor = 2048;
  card->regsPerMultiprocessor = 65536;
  card->sharedMemPerBlock = 48 << 10;
  card->sharedMemPerBlockOptin = 227 << 10;
  card->sharedMemPerMultiprocessor = 227 << 10;
  return cudaSuccess;
}

Error cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) {
  *value = 0;
  return cudaSuccess;
}

Error cudaDeviceCanAccessPeer(int* can_access, int, int) {
  *can_access = 0;
  return cudaSuccess;
}

Error cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

Error cudaDriverGetVersion(int* version) {
  *version = CUDA_13;
  return cudaSuccess;
}

Error cudaRuntimeGetVersion(int* version) {
  return cudaDriverGetVersion(version);
}

Error cudaDeviceSynchronize() {
  Lock lock(state.mutex);
  if (!state.captures.empty()) {
    return break_capture(**state.captures.begin(), cudaErrorStreamCaptureUnsupported);
  }
  state.counts["host_waits"]++;
  state.contexts.insert(current_device);
  drain(lock, current_device);
  return fault_so_far();
}

Error cudaPeekAtLastError() {
  return last_error;
}

Error cudaGetLastError() {
  return std::exchange(last_error, cudaSuccess);
}

// operators.py should have replaced each of PyTorch's kernels before it gets this far.
Error cudaLaunchKernel() {
  return refuse_compiled_kernel();
}

Error cudaLaunchKernelExC() {
  return refuse_compiled_kernel();
}

Error __cudaLaunchKernel() {
  return refuse_compiled_kernel();
}

unsigned __cudaPushCallConfiguration() {
  return refuse_compiled_kernel();
}

Error __cudaGetKernel() {
  return cudaSuccess;
}

}  // extern "C"
}  // namespace simgpu
