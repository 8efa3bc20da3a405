// CUDA's calls that capture and replay graphs.
#include "queues.h"

namespace simgpu {

static cudaStreamCaptureStatus status_of(const Capture* capture) {
  if (!capture) return cudaStreamCaptureStatusNone;
  return capture->is_broken ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
}

// Whether the stream that began the capture has waited for all the work of the others.
static bool has_joined_every_stream(Capture& capture) {
  Progress joined = capture.progress[capture.origin];
  for (auto& [stream, progress] : capture.progress) {
    if (joined[stream] < progress[stream]) return false;
  }
  return true;
}

// Each replay runs on fresh streams with fresh priorities, so it takes another allowed order.
static void enqueue_replay(const Graph& graph, Stream* launcher) {
  auto due = Clock::now() + PATIENCE;
  auto append = [&](Stream* stream, Task task) {
    task.due = due;
    stream->queue.push_back(std::move(task));
  };
  auto start = std::make_shared<Mark>();
  append(launcher, Task::signal(start));

  std::map<Stream*, Stream*> fresh_streams;
  std::map<Mark*, std::shared_ptr<Mark>> fresh_marks;
  for (auto [captured_stream, task] : graph.tasks) {
    Stream*& stream = fresh_streams[captured_stream];
    if (!stream) {
      stream = add_stream(launcher->device);
      stream->is_temporary = true;
      append(stream, Task::wait(start));
    }
    if (task.kind == Task::SIGNAL) fresh_marks[task.mark.get()] = std::make_shared<Mark>();
    if (task.mark) task.mark = fresh_marks[task.mark.get()];
    append(stream, std::move(task));
  }

  for (auto& [captured_stream, stream] : fresh_streams) {
    auto end = std::make_shared<Mark>();
    append(stream, Task::signal(end));
    append(launcher, Task::wait(end));
  }
}

extern "C" {

Error cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, thread_mode);
  return cudaSuccess;
}

Error cudaStreamBeginCapture(void* handle, cudaStreamCaptureMode mode) {
  Lock lock(state.mutex);
  Stream* stream = stream_of(handle);
  if (is_default_stream(handle)) return fail(cudaErrorStreamCaptureUnsupported);
  if (stream->capture) return fail(cudaErrorIllegalState);
  stream->capture = std::make_shared<Capture>(Capture{state.next_capture_id++, stream, mode});
  state.captures.insert(stream->capture);
  return cudaSuccess;
}

Error cudaStreamGetCaptureInfo(void* stream, cudaStreamCaptureStatus* status,
                               unsigned long long* id, void** graph, void** dependencies,
                               void** edges, size_t* dependency_count) {
  Lock lock(state.mutex);
  Capture* capture = stream_of(stream)->capture.get();
  *status = status_of(capture);
  if (id && capture) *id = capture->id;
  if (graph) *graph = capture ? &capture->graph : nullptr;
  if (dependencies) *dependencies = nullptr;
  if (edges) *edges = nullptr;
  if (dependency_count) *dependency_count = 0;
  return cudaSuccess;
}

Error cudaStreamIsCapturing(void* stream, cudaStreamCaptureStatus* status) {
  Lock lock(state.mutex);
  *status = status_of(stream_of(stream)->capture.get());
  return cudaSuccess;
}

Error cudaStreamEndCapture(void* handle, Graph** graph) {
  Lock lock(state.mutex);
  auto capture = stream_of(handle)->capture;
  *graph = nullptr;
  if (!capture) return fail(cudaErrorIllegalState);
  if (capture->origin != stream_of(handle)) return fail(cudaErrorStreamCaptureUnmatched);
  for (Stream* stream : state.streams) {
    if (stream->capture == capture) stream->capture = nullptr;
  }
  state.captures.erase(capture);
  capture->is_open = false;
  if (capture->is_broken) return fail(cudaErrorStreamCaptureInvalidated);
  if (!has_joined_every_stream(*capture)) return fail(cudaErrorStreamCaptureUnjoined);
  state.counts["captures"]++;
  state.counts["nodes_in_the_last_graph"] = capture->graph.nodes;
  *graph = new Graph(capture->graph);
  return cudaSuccess;
}

Error cudaGraphGetNodes(Graph* graph, void*, size_t* count) {
  *count = graph->nodes;
  return cudaSuccess;
}

Error cudaGraphInstantiateWithFlags(Graph** executable, Graph* graph, unsigned long long) {
  *executable = new Graph(*graph);
  return cudaSuccess;
}

Error cudaGraphDestroy(Graph* graph) {
  delete graph;
  return cudaSuccess;
}

Error cudaGraphExecDestroy(Graph* executable) {
  return cudaGraphDestroy(executable);
}

Error cudaGraphLaunch(Graph* executable, void* stream) {
  Lock lock(state.mutex);
  Stream* launcher = stream_of(stream);
  if (launcher->capture) return fail(cudaErrorStreamCaptureUnsupported);
  // A replay adds only a few tasks to this queue, but copies all the graph's tasks.
  wait_until(lock, [&] { return launcher->queue.size() < QUEUE_DEPTH / 8; });
  state.counts["replays"]++;
  enqueue_replay(*executable, launcher);
  state.changed.notify_all();
  return fault_so_far();
}

}  // extern "C"
}  // namespace simgpu
