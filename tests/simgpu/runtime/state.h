// What the parts of the runtime share. One mutex guards all of it.
#pragma once

#include <driver_types.h>

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "settings.h"

namespace simgpu {

using Clock = std::chrono::steady_clock;
using Lock = std::unique_lock<std::mutex>;
using Error = cudaError_t;

// A point in a stream, which others can wait for.
struct Mark {
  bool reached = false;
  Clock::time_point reached_at;
};

struct Task {
  enum Kind { PYTHON, COPY, SIGNAL, WAIT, SLEEP } kind;
  std::string text;            // for PYTHON: a kernel's number, or an exchange between ranks
  std::function<void()> copy;  // for COPY
  std::shared_ptr<Mark> mark;  // for SIGNAL and WAIT
  Clock::time_point due;       // when it runs even though nobody has asked for it

  static Task python(const char* text) { return {PYTHON, text}; }
  static Task copying(std::function<void()> copy) { return {COPY, "", std::move(copy)}; }
  static Task signal(std::shared_ptr<Mark> mark) { return {SIGNAL, "", nullptr, mark}; }
  static Task wait(std::shared_ptr<Mark> mark) { return {WAIT, "", nullptr, mark}; }

  bool is_work() const { return kind == PYTHON || kind == COPY; }
};

struct Stream;

// For each stream, how many of its captured nodes are sure to come before some point.
using Progress = std::map<Stream*, long>;

struct Graph {
  std::vector<std::pair<Stream*, Task>> tasks;
  size_t nodes = 0;
};

struct Capture {
  unsigned long long id;
  Stream* origin;
  cudaStreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  Graph graph;
  std::map<Stream*, Progress> progress;  // at the end of each stream that takes part
  bool is_broken = false;
  bool is_open = true;

  bool is_this_threads() const { return thread == std::this_thread::get_id(); }
};

struct Stream {
  int device;
  unsigned priority;          // drawn at random, whatever the caller asked for
  bool is_temporary = false;  // it serves one replay of a graph
  std::deque<Task> queue;
  std::shared_ptr<Capture> capture;
  Clock::time_point retry_at;  // while its first task waits for another rank
};

struct Event {
  std::shared_ptr<Mark> mark;
  std::shared_ptr<Capture> capture;  // the one that it was recorded in
  Progress progress;
  int polls = 0;
};

constexpr int PINNED_HOST = -1;

struct Block {
  size_t size;
  int device;  // or PINNED_HOST
};

struct State {
  std::mutex mutex;
  std::condition_variable changed;

  std::vector<Stream*> streams;
  std::map<int, Stream*> default_streams;
  std::mt19937 random{static_cast<unsigned>(setting("SIMGPU_SEED", 0))};
  Stream* running = nullptr;      // the stream whose task Python has taken
  long waiting_threads = 0;       // while there is one, all work is due
  Clock::time_point hurry_until;  // a task whose `due` is before this is due now

  std::map<char*, Block> blocks;
  std::map<int, size_t> used_bytes;
  std::map<int, size_t> peak_bytes;

  std::set<std::shared_ptr<Capture>> captures;
  unsigned long long next_capture_id = 1;

  std::set<int> contexts;              // the devices that this process has used
  std::map<std::string, long> counts;  // for SIMGPU_LOG
  Error fault = cudaSuccess;           // as on a card, it lasts until the process ends
  bool is_closed = false;
};

// It is never destroyed, since torch frees things while the process exits.
inline State& state = *new State;
inline thread_local int current_device = 0;
inline thread_local Error last_error = cudaSuccess;

inline Error fail(Error error) {
  return last_error = error;
}

inline Error fault_so_far() {
  return state.fault ? fail(state.fault) : cudaSuccess;
}

}  // namespace simgpu
