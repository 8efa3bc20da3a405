// Ordering streams by events, inside a capture or outside one. The caller holds the mutex.
#pragma once

#include "queues.h"

namespace simgpu {

inline Error record_event(Lock& lock, Event* event, Stream* stream) {
  *event = Event{std::make_shared<Mark>(), stream->capture};
  if (stream->capture) event->progress = stream->capture->progress[stream];
  return enqueue(lock, stream, Task::signal(event->mark));
}

// A stream that waits for a captured event joins that capture.
inline Error wait_for_event(Lock& lock, Event* event, void* handle) {
  Stream* stream = stream_of(handle);
  if (!event->mark) return cudaSuccess;  // it was never recorded
  if (event->capture && !event->capture->is_open) return fail(cudaErrorInvalidValue);
  if (event->capture && !stream->capture) {
    if (is_default_stream(handle)) {
      return break_capture(*event->capture, cudaErrorStreamCaptureImplicit);
    }
    stream->capture = event->capture;
  }
  if (auto capture = stream->capture) {
    if (!event->capture) return break_capture(*capture, cudaErrorStreamCaptureIsolation);
    if (event->capture != capture) return break_capture(*capture, cudaErrorStreamCaptureMerge);
    Progress& progress = capture->progress[stream];
    for (auto& [other, nodes] : event->progress) {
      progress[other] = std::max(progress[other], nodes);
    }
  }
  return enqueue(lock, stream, Task::wait(event->mark));
}

}  // namespace simgpu
