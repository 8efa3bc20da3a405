// Stopping the device as the process exits, and the counts for SIMGPU_LOG.
#include <sstream>

#include "state.h"

namespace simgpu {

static std::string report_as_json() {
  std::ostringstream json;
  json << '{';
  for (auto& [name, count] : state.counts) {
    json << '"' << name << "\": " << count << ", ";
  }
  json << "\"peak_mb\": {";
  const char* separator = "";
  for (int device : state.contexts) {
    json << separator << "\"cuda:" << device << "\": " << (state.peak_bytes[device] >> 20);
    separator = ", ";
  }
  json << "}}";
  return json.str();
}

// From here on no work runs and nobody waits. Returns the report.
extern "C" const char* sim_close() {
  Lock lock(state.mutex);
  state.is_closed = true;
  state.changed.notify_all();
  static std::string report = report_as_json();
  return report.c_str();
}

}  // namespace simgpu
