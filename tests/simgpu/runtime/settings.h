// The simulated machine, as the SIMGPU_* variables describe it.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace simgpu {

inline long setting(const char* name, long fallback) {
  const char* value = getenv(name);
  return value && *value ? atol(value) : fallback;
}

// It is read once, as Python's half reads it, so that a test can set it for a child alone.
inline const bool IS_DRY = setting("SIMGPU_DRY", 0);

inline int device_count() {
  int count = setting("SIMGPU_COUNT", 1);
  const char* visible = getenv("CUDA_VISIBLE_DEVICES");
  if (!visible) return count;
  if (!*visible || *visible == '-') return 0;
  int listed = 1 + std::count(visible, visible + strlen(visible), ',');
  return std::min(count, listed);
}

// Returns an entry of a list of numbers with commas, or the last if the list is too short.
inline long entry_of(const char* list, int position) {
  for (; position > 0 && strchr(list, ','); position--) {
    list = strchr(list, ',') + 1;
  }
  return atol(list);
}

// Returns which of the machine's cards this process sees as that device.
inline int card_of(int device) {
  const char* visible = getenv("CUDA_VISIBLE_DEVICES");
  return visible ? entry_of(visible, device) : device;
}

inline long card_setting(const char* name, int device, long fallback) {
  const char* values = getenv(name);
  return values && *values ? entry_of(values, card_of(device)) : fallback;
}

inline int capability_of(int device) {
  return card_setting("SIMGPU_CAPABILITY", device, 90);
}

inline size_t capacity_of(int device) {
  size_t megabytes = card_setting("SIMGPU_MEMORY_MB", device, 81000);
  return megabytes << 20;
}

}  // namespace simgpu
