// The device's side of the streams: which task runs next. device.py calls these functions.
//
// Work runs as late as it may. The stream with the highest priority then runs for as long as it
// can, which starves the others and so brings races out.
#include "queues.h"

namespace simgpu {

// After about so many tasks, a stream draws a new priority.
constexpr unsigned TASKS_PER_PRIORITY = 200;
constexpr auto LONGEST_SLEEP = std::chrono::seconds(10);
constexpr auto BUSY_POLL = std::chrono::milliseconds(2);
constexpr auto IDLE_POLL = std::chrono::milliseconds(200);
constexpr auto EXCHANGE_POLL = std::chrono::milliseconds(3);

// How Python's task ended. device.py has the same numbers.
enum Outcome { FAILED = -1, WAITING_FOR_A_RANK = 0, FINISHED = 1 };

static void forget_finished_replays() {
  auto is_finished = [](Stream* stream) { return stream->is_temporary && stream->queue.empty(); };
  auto& streams = state.streams;
  streams.erase(std::remove_if(streams.begin(), streams.end(), is_finished), streams.end());
}

static bool has_work(Stream* stream) {
  return !stream->queue.empty();
}

static bool is_work_wanted(Clock::time_point now) {
  auto is_due = [&](Stream* stream) {
    return has_work(stream) && stream->queue.front().due <= std::max(now, state.hurry_until);
  };
  return state.waiting_threads || std::any_of(state.streams.begin(), state.streams.end(), is_due);
}

static bool can_run(Stream* stream, Clock::time_point now) {
  if (!has_work(stream) || stream->retry_at > now) return false;
  const Task& task = stream->queue.front();
  if (task.kind == Task::WAIT) return task.mark->reached;
  if (task.kind == Task::SLEEP) return state.waiting_threads || now > task.due + LONGEST_SLEEP;
  return true;
}

// A stream that sleeps comes after all that are awake.
static std::pair<bool, unsigned> precedence(Stream* stream) {
  return {stream->queue.front().kind != Task::SLEEP, stream->priority};
}

static Stream* first_that_can_run(Clock::time_point now) {
  Stream* first = nullptr;
  for (Stream* stream : state.streams) {
    if (can_run(stream, now) && (!first || precedence(stream) > precedence(first))) first = stream;
  }
  return first;
}

static Stream* wait_for_next_stream(Lock& lock) {
  while (true) {
    forget_finished_replays();
    auto now = Clock::now();
    Stream* next = first_that_can_run(now);
    if (next && is_work_wanted(now) && !state.is_closed) return next;
    if (!next && state.waiting_threads) state.changed.notify_all();  // some wait only until a time
    bool is_busy = std::any_of(state.streams.begin(), state.streams.end(), has_work);
    state.changed.wait_for(lock, is_busy ? BUSY_POLL : IDLE_POLL);
  }
}

extern "C" {

int sim_launch(void* stream, const char* text) {
  Lock lock(state.mutex);
  Error error = enqueue(lock, stream_of(stream), Task::python(text));
  last_error = cudaSuccess;  // Python raises it
  return error;
}

// Holds the stream back until the host waits and no other stream can run.
int sim_sleep(void* stream) {
  Lock lock(state.mutex);
  Error error = enqueue(lock, stream_of(stream), Task{Task::SLEEP});
  last_error = cudaSuccess;
  return error;
}

// Runs copies and events itself, and returns the text of the next task that needs Python.
const char* sim_next() {
  Lock lock(state.mutex);
  while (true) {
    Stream* stream = wait_for_next_stream(lock);
    if (state.random() % TASKS_PER_PRIORITY == 0) stream->priority = state.random();
    Task& task = stream->queue.front();
    if (task.kind == Task::PYTHON && !state.fault) {
      state.running = stream;
      return task.text.c_str();
    }
    if (task.kind == Task::COPY) {
      lock.unlock();
      task.copy();
      lock.lock();
    }
    if (task.kind == Task::SIGNAL) *task.mark = {true, Clock::now()};
    stream->queue.pop_front();
    state.changed.notify_all();
  }
}

void sim_done(int outcome) {
  Lock lock(state.mutex);
  if (outcome == FAILED) state.fault = cudaErrorLaunchFailure;
  if (outcome == WAITING_FOR_A_RANK) {
    state.running->retry_at = Clock::now() + EXCHANGE_POLL;
  } else {
    state.running->queue.pop_front();
  }
  state.changed.notify_all();
}

}  // extern "C"
}  // namespace simgpu
