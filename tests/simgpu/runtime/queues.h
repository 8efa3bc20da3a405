// The host's side of a stream: queueing work, and waiting for it. The caller holds the mutex.
#pragma once

#include <dlfcn.h>

#include "capture_rules.h"
#include "state.h"

namespace simgpu {

// A card's launch queue also makes the host wait when it is full.
constexpr size_t QUEUE_DEPTH = 1024;
// Work that nobody asks for runs after this long.
constexpr auto PATIENCE = std::chrono::milliseconds(300);
constexpr int ALL_DEVICES = -1;

inline Stream* add_stream(int device) {
  state.streams.push_back(new Stream{device, static_cast<unsigned>(state.random())});
  return state.streams.back();
}

// CUDA's handles 0, 1 and 2 each name a default stream.
inline bool is_default_stream(void* handle) {
  return reinterpret_cast<uintptr_t>(handle) <= 2;
}

inline Stream* stream_of(void* handle) {
  if (!is_default_stream(handle)) return static_cast<Stream*>(handle);
  Stream*& stream = state.default_streams[current_device];
  if (!stream) stream = add_stream(current_device);
  return stream;
}

template <class Function>
Function* python_function(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

// The device's thread needs the GIL, so a caller that holds it lets go while it waits.
inline void wait_until(Lock& lock, const std::function<bool()>& is_ready) {
  auto may_go_on = [&] { return is_ready() || state.is_closed; };
  if (may_go_on()) return;
  static auto holds_gil = python_function<int()>("PyGILState_Check");
  static auto release_gil = python_function<void*()>("PyEval_SaveThread");
  static auto take_gil = python_function<void(void*)>("PyEval_RestoreThread");
  void* python_thread = holds_gil && holds_gil() ? release_gil() : nullptr;
  state.waiting_threads++;
  state.changed.notify_all();
  state.changed.wait(lock, may_go_on);
  state.waiting_threads--;
  if (python_thread) {
    // The thread that has the GIL may be waiting for the mutex.
    lock.unlock();
    take_gil(python_thread);
    lock.lock();
  }
}

inline Error add_to_capture(Stream* stream, Task task) {
  Capture& capture = *stream->capture;
  if (capture.is_broken) return fail(cudaErrorStreamCaptureInvalidated);
  capture.progress[stream][stream] += task.is_work();
  capture.graph.nodes += task.is_work();
  capture.graph.tasks.emplace_back(stream, std::move(task));
  return cudaSuccess;
}

inline Error enqueue(Lock& lock, Stream* stream, Task task) {
  if (stream->capture) return add_to_capture(stream, std::move(task));
  for (auto& capture : state.captures) {
    if (task.is_work() && capture->is_this_threads()) {
      state.counts["launches_that_a_capture_missed"]++;
    }
  }
  if (state.is_closed) return cudaSuccess;
  state.contexts.insert(stream->device);
  state.counts["launches"] += task.is_work();
  task.due = Clock::now() + PATIENCE;
  stream->queue.push_back(std::move(task));
  if (stream->queue.size() == 1) state.changed.notify_all();
  if (stream->queue.size() > QUEUE_DEPTH) {
    wait_until(lock, [&] { return stream->queue.size() < QUEUE_DEPTH / 2; });
  }
  return fault_so_far();
}

inline Error synchronize(Lock& lock, Stream* stream) {
  if (Error error = check_host_may_look_at(stream)) return error;
  state.counts["host_waits"]++;
  auto end = std::make_shared<Mark>();
  enqueue(lock, stream, Task::signal(end));
  wait_until(lock, [&] { return end->reached; });
  return fault_so_far();
}

// Waits until every stream of the device is empty.
inline void drain(Lock& lock, int device) {
  auto is_busy = [&](Stream* stream) {
    return (device == ALL_DEVICES || stream->device == device) && !stream->queue.empty();
  };
  wait_until(lock,
             [&] { return std::none_of(state.streams.begin(), state.streams.end(), is_busy); });
}

// Answers a query. Since somebody has asked, all that is queued becomes due.
inline Error not_ready() {
  state.hurry_until = Clock::now() + PATIENCE;
  state.changed.notify_all();
  return cudaErrorNotReady;
}

}  // namespace simgpu
