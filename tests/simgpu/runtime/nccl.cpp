// NCCL's calls. Each exchange becomes a line of text, which collectives.py carries out.
#include <unistd.h>

#include <cstdio>

#include "events.h"

namespace simgpu {

enum NcclResult { NCCL_SUCCESS = 0, NCCL_CUDA_ERROR = 1 };

struct UniqueId {
  char text[128];
};

struct Communicator {
  std::string id;
  int size;
  int rank;
  Event last_exchange;
};

struct Exchange {
  const char* kind;
  Communicator* communicator;
  void* stream;
  const void* from;
  void* to;
  size_t count;
  int type;
  int reduction = 0;
  int peer = 0;  // or the root
};

static thread_local int group_depth = 0;
// A group's sends go first, or two ranks that both begin by receiving would wait for ever.
static thread_local std::vector<Exchange> grouped_receives;

// The fields are in the order of `Exchange` in collectives.py.
static std::string as_text(const Exchange& exchange) {
  const Communicator& communicator = *exchange.communicator;
  char text[300];
  snprintf(text, sizeof text, "%s %s %d %d %zu %zu %zu %d %d %d", exchange.kind,
           communicator.id.c_str(), communicator.size, communicator.rank,
           reinterpret_cast<size_t>(exchange.from), reinterpret_cast<size_t>(exchange.to),
           exchange.count, exchange.type, exchange.reduction, exchange.peer);
  return text;
}

// NCCL runs one communicator's exchanges in the order of their calls, whatever their streams.
static NcclResult start(const Exchange& exchange) {
  Lock lock(state.mutex);
  Stream* stream = stream_of(exchange.stream);
  Event* last = &exchange.communicator->last_exchange;
  bool can_follow = last->capture == stream->capture;
  if (can_follow && wait_for_event(lock, last, exchange.stream)) return NCCL_CUDA_ERROR;
  Error error = enqueue(lock, stream, Task::python(as_text(exchange).c_str()));
  last_error = cudaSuccess;  // the caller learns of it from NCCL
  if (error || record_event(lock, last, stream)) return NCCL_CUDA_ERROR;
  return NCCL_SUCCESS;
}

extern "C" {

NcclResult ncclGroupStart() {
  group_depth++;
  return NCCL_SUCCESS;
}

NcclResult ncclGroupEnd() {
  if (--group_depth) return NCCL_SUCCESS;
  for (const Exchange& receive : grouped_receives) {
    start(receive);
  }
  grouped_receives.clear();
  return NCCL_SUCCESS;
}

NcclResult ncclGetUniqueId(UniqueId* id) {
  *id = {};
  snprintf(id->text, sizeof id->text, "%d-%u", getpid(), std::random_device()());
  return NCCL_SUCCESS;
}

NcclResult ncclCommInitRank(Communicator** made, int size, UniqueId id, int rank) {
  *made = new Communicator{id.text, size, rank};
  return NCCL_SUCCESS;
}

NcclResult ncclCommInitRankConfig(Communicator** made, int size, UniqueId id, int rank, void*) {
  return ncclCommInitRank(made, size, id, rank);
}

NcclResult ncclCommCount(Communicator* communicator, int* size) {
  *size = communicator->size;
  return NCCL_SUCCESS;
}

NcclResult ncclCommUserRank(Communicator* communicator, int* rank) {
  *rank = communicator->rank;
  return NCCL_SUCCESS;
}

NcclResult ncclCommGetAsyncError(Communicator*, NcclResult* error) {
  *error = NCCL_SUCCESS;
  return NCCL_SUCCESS;
}

NcclResult ncclCommFinalize(Communicator*) {
  return NCCL_SUCCESS;
}

NcclResult ncclCommDestroy(Communicator*) {
  Lock lock(state.mutex);
  drain(lock, ALL_DEVICES);
  return NCCL_SUCCESS;
}

// The fault makes the device drop its kernels, and with them any exchange that lacks a rank.
NcclResult ncclCommAbort(Communicator*) {
  Lock lock(state.mutex);
  state.fault = cudaErrorLaunchFailure;
  return NCCL_SUCCESS;
}

NcclResult ncclAllReduce(const void* from, void* to, size_t count, int type, int reduction,
                         Communicator* communicator, void* stream) {
  return start({"all_reduce", communicator, stream, from, to, count, type, reduction});
}

NcclResult ncclReduce(const void* from, void* to, size_t count, int type, int reduction, int root,
                      Communicator* communicator, void* stream) {
  return start({"reduce", communicator, stream, from, to, count, type, reduction, root});
}

NcclResult ncclReduceScatter(const void* from, void* to, size_t count, int type, int reduction,
                             Communicator* communicator, void* stream) {
  return start({"reduce_scatter", communicator, stream, from, to, count, type, reduction});
}

NcclResult ncclAllGather(const void* from, void* to, size_t count, int type,
                         Communicator* communicator, void* stream) {
  return start({"all_gather", communicator, stream, from, to, count, type});
}

NcclResult ncclBroadcast(const void* from, void* to, size_t count, int type, int root,
                         Communicator* communicator, void* stream) {
  return start({"broadcast", communicator, stream, from, to, count, type, 0, root});
}

NcclResult ncclBcast(void* data, size_t count, int type, int root, Communicator* communicator,
                     void* stream) {
  return ncclBroadcast(data, data, count, type, root, communicator, stream);
}

NcclResult ncclSend(const void* from, size_t count, int type, int peer, Communicator* communicator,
                    void* stream) {
  return start({"send", communicator, stream, from, nullptr, count, type, 0, peer});
}

NcclResult ncclRecv(void* to, size_t count, int type, int peer, Communicator* communicator,
                    void* stream) {
  Exchange receive{"receive", communicator, stream, nullptr, to, count, type, 0, peer};
  if (!group_depth) return start(receive);
  grouped_receives.push_back(receive);
  return NCCL_SUCCESS;
}

}  // extern "C"
}  // namespace simgpu
