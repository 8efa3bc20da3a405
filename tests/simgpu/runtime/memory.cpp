// CUDA's calls about memory. Device memory is host memory that is counted against a card.
#include <sys/mman.h>

#include "queues.h"

namespace simgpu {

constexpr int ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
// In every float type these bytes are a NaN, so that reading fresh memory shows.
constexpr int POISON = 0xFF;
// A dry run skips larger copies to the device, which hold pixels or weights.
constexpr size_t LARGEST_DRY_COPY = 32768;

// Returns the block that holds the address, or null for pageable memory.
static const Block* block_of(const void* pointer) {
  char* address = static_cast<char*>(const_cast<void*>(pointer));
  auto after = state.blocks.upper_bound(address);
  if (after == state.blocks.begin()) return nullptr;
  auto& [start, block] = *std::prev(after);
  return address < start + block.size ? &block : nullptr;
}

static bool is_on_device(const Block* block) {
  return block && block->device != PINNED_HOST;
}

static Error allocate(void** pointer, size_t size, int device) {
  Lock lock(state.mutex);
  if (Error error = check_unsafe_call()) return error;
  size_t& used = state.used_bytes[device];
  if (device != PINNED_HOST && used + size > capacity_of(device)) {
    return fail(cudaErrorMemoryAllocation);
  }
  size = std::max<size_t>(size, 1);
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return fail(cudaErrorMemoryAllocation);
  if (device != PINNED_HOST && !IS_DRY) memset(memory, POISON, size);
  state.blocks[static_cast<char*>(memory)] = {size, device};
  state.contexts.insert(current_device);
  used += size;
  state.peak_bytes[device] = std::max(state.peak_bytes[device], used);
  *pointer = memory;
  return cudaSuccess;
}

enum class Owner { SIMULATOR, CALLER };

// Waits for the device, as CUDA does, and then forgets the block.
static Error release(void* pointer, Owner owner) {
  Lock lock(state.mutex);
  if (Error error = check_unsafe_call()) return error;
  if (!pointer) {  // the customary way to make a context
    state.contexts.insert(current_device);
    return cudaSuccess;
  }
  char* start = static_cast<char*>(pointer);
  if (!state.blocks.count(start)) {
    return fail(owner == Owner::CALLER ? cudaErrorHostMemoryNotRegistered : cudaErrorInvalidValue);
  }
  drain(lock, current_device);
  Block block = state.blocks[start];
  state.blocks.erase(start);
  if (owner == Owner::CALLER || state.is_closed) return cudaSuccess;
  state.used_bytes[block.device] -= block.size;
  // The addresses stay taken, so a kernel that still uses them crashes.
  mmap(pointer, block.size, PROT_NONE, ANONYMOUS | MAP_FIXED, -1, 0);
  return cudaSuccess;
}

extern "C" {

Error cudaMalloc(void** pointer, size_t size) {
  return allocate(pointer, size, current_device);
}

Error cudaHostAlloc(void** pointer, size_t size, unsigned) {
  return allocate(pointer, size, PINNED_HOST);
}

Error cudaFree(void* pointer) {
  return release(pointer, Owner::SIMULATOR);
}

Error cudaFreeHost(void* pointer) {
  return release(pointer, Owner::SIMULATOR);
}

Error cudaHostUnregister(void* pointer) {
  return release(pointer, Owner::CALLER);
}

Error cudaHostRegister(void* pointer, size_t size, unsigned) {
  Lock lock(state.mutex);
  if (Error error = check_unsafe_call()) return error;
  if (setting("SIMGPU_NO_PINNING", 0)) return fail(cudaErrorMemoryAllocation);
  char* start = static_cast<char*>(pointer);
  if (block_of(start) || block_of(start + size - 1)) {
    return fail(cudaErrorHostMemoryAlreadyRegistered);
  }
  state.blocks[start] = {size, PINNED_HOST};
  return cudaSuccess;
}

Error cudaMemGetInfo(size_t* free, size_t* total) {
  Lock lock(state.mutex);
  *total = capacity_of(current_device);
  *free = *total - state.used_bytes[current_device];
  return cudaSuccess;
}

Error cudaPointerGetAttributes(cudaPointerAttributes* found, const void* pointer) {
  Lock lock(state.mutex);
  memset(found, 0, sizeof *found);
  if (const Block* block = block_of(pointer)) {
    found->type = is_on_device(block) ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
    found->device = is_on_device(block) ? block->device : 0;
    found->devicePointer = const_cast<void*>(pointer);
    found->hostPointer = const_cast<void*>(pointer);
  }
  return cudaSuccess;
}

// Pinned memory is read and written late. Pageable memory is read at once, and written before the
// call returns.
Error cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind, void* handle) {
  Lock lock(state.mutex);
  Stream* stream = stream_of(handle);
  const Block* source = block_of(from);
  const Block* target = block_of(to);
  if (is_on_device(target) != is_on_device(source)) {
    state.counts[is_on_device(target) ? "bytes_to_device" : "bytes_to_host"] += size;
  }
  std::function<void()> copy = [=] { memmove(to, from, size); };
  if (IS_DRY && is_on_device(target) && size > LARGEST_DRY_COPY) {
    copy = [] {};
  } else if (!source && !stream->capture) {
    std::string staged(static_cast<const char*>(from), size);
    copy = [to, staged = std::move(staged)] { memcpy(to, staged.data(), staged.size()); };
  }
  if (Error error = enqueue(lock, stream, Task::copying(std::move(copy)))) return error;
  return target || stream->capture ? cudaSuccess : synchronize(lock, stream);
}

Error cudaMemcpyPeerAsync(void* to, int, const void* from, int, size_t size, void* stream) {
  return cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream);
}

Error cudaMemsetAsync(void* to, int value, size_t size, void* stream) {
  Lock lock(state.mutex);
  return enqueue(lock, stream_of(stream), Task::copying([=] { memset(to, value, size); }));
}

}  // extern "C"
}  // namespace simgpu
