// CUDA's calls about streams and events.
#include "events.h"

namespace simgpu {

// A host that spins on an event would take the GIL and a core from the device. After so many
// polls, each one waits a little.
constexpr int FREE_POLLS = 300;
constexpr auto POLL_WAIT = std::chrono::milliseconds(50);

extern "C" {

Error cudaStreamCreateWithFlags(Stream** stream, unsigned) {
  Lock lock(state.mutex);
  state.contexts.insert(current_device);
  *stream = add_stream(current_device);
  return cudaSuccess;
}

// A priority promises no order, so it is ignored.
Error cudaStreamCreateWithPriority(Stream** stream, unsigned flags, int) {
  return cudaStreamCreateWithFlags(stream, flags);
}

Error cudaStreamGetPriority(void*, int* priority) {
  *priority = 0;
  return cudaSuccess;
}

Error cudaStreamDestroy(void*) {
  return cudaSuccess;
}

Error cudaStreamSynchronize(void* stream) {
  Lock lock(state.mutex);
  return synchronize(lock, stream_of(stream));
}

Error cudaStreamQuery(void* handle) {
  Lock lock(state.mutex);
  Stream* stream = stream_of(handle);
  if (Error error = check_host_may_look_at(stream)) return error;
  return stream->queue.empty() || state.is_closed ? cudaSuccess : not_ready();
}

Error cudaStreamWaitEvent(void* stream, Event* event, unsigned) {
  Lock lock(state.mutex);
  return wait_for_event(lock, event, stream);
}

Error cudaEventCreate(Event** event) {
  *event = new Event;
  return cudaSuccess;
}

Error cudaEventCreateWithFlags(Event** event, unsigned) {
  return cudaEventCreate(event);
}

Error cudaEventDestroy(Event* event) {
  Lock lock(state.mutex);
  delete event;
  return cudaSuccess;
}

Error cudaEventRecord(Event* event, void* stream) {
  Lock lock(state.mutex);
  return record_event(lock, event, stream_of(stream));
}

Error cudaEventRecordWithFlags(Event* event, void* stream, unsigned) {
  return cudaEventRecord(event, stream);
}

Error cudaEventQuery(Event* event) {
  Lock lock(state.mutex);
  if (Error error = check_host_may_look_at(event)) return error;
  auto mark = event->mark;
  if (!mark) return cudaSuccess;
  if (++event->polls > FREE_POLLS) {
    auto deadline = Clock::now() + POLL_WAIT;
    wait_until(lock, [&] { return mark->reached || Clock::now() > deadline; });
  }
  return mark->reached || state.is_closed ? cudaSuccess : not_ready();
}

Error cudaEventSynchronize(Event* event) {
  Lock lock(state.mutex);
  if (Error error = check_host_may_look_at(event)) return error;
  auto mark = event->mark;
  state.counts["host_waits_for_an_event"]++;
  wait_until(lock, [&] { return !mark || mark->reached; });
  return fault_so_far();
}

Error cudaEventElapsedTime(float* milliseconds, Event* start, Event* end) {
  Lock lock(state.mutex);
  if (!start->mark || !end->mark || start->capture || end->capture) {
    return fail(cudaErrorInvalidResourceHandle);
  }
  if (!start->mark->reached || !end->mark->reached) return fail(cudaErrorNotReady);
  auto elapsed = end->mark->reached_at - start->mark->reached_at;
  *milliseconds = std::chrono::duration<float, std::milli>(elapsed).count();
  return cudaSuccess;
}

}  // extern "C"
}  // namespace simgpu
