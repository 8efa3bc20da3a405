// What the host may not do during a capture, after CUDA's manual. The caller holds the mutex.
#pragma once

#include "state.h"

namespace simgpu {

inline thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

inline Error break_capture(Capture& capture, Error error) {
  capture.is_broken = true;
  return fail(error);
}

// For the calls that the manual names as potentially unsafe, such as cudaMalloc.
inline Error check_unsafe_call() {
  if (thread_mode == cudaStreamCaptureModeRelaxed) return cudaSuccess;
  for (auto& capture : state.captures) {
    bool binds_its_thread = capture->mode != cudaStreamCaptureModeRelaxed;
    bool binds_every_thread =
        capture->mode == cudaStreamCaptureModeGlobal && thread_mode == cudaStreamCaptureModeGlobal;
    if ((binds_its_thread && capture->is_this_threads()) || binds_every_thread) {
      return break_capture(*capture, cudaErrorStreamCaptureUnsupported);
    }
  }
  return cudaSuccess;
}

inline Error check_host_may_look_at(Stream* stream) {
  if (!stream->capture) return check_unsafe_call();
  return break_capture(*stream->capture, cudaErrorStreamCaptureUnsupported);
}

inline Error check_host_may_look_at(Event* event) {
  if (!event->capture) return check_unsafe_call();
  if (event->capture->is_open) event->capture->is_broken = true;
  return fail(cudaErrorCapturedEvent);
}

}  // namespace simgpu
