#include <sys/prctl.h>

#include <csignal>
#include <cstdio>
#include <exception>

#include "actors/system/process.hpp"
#include "actors/system/segment.hpp"
#include "pipeline/render/native_batch_maker.hpp"
#include "worker/executor/task_loop.hpp"

// The executor of native jobs. A worker starts it with a socket and a progress cell.
int main() {
  using namespace feedline;
  // The worker spawns from its main thread, so this fires exactly when the worker ends. If it has
  // ended already, the socket says so.
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    worker::run_task_loop(
        sys::Descriptor(sys::kFirstInheritedFd), sys::Descriptor(sys::kFirstInheritedFd + 1),
        [](const protocol::OpenJob& job) {
          const auto data = sys::as_segment(job.attachment);
          return std::make_unique<pipeline::NativeBatchMaker>(
              pipeline::NativeJob::decode(job.definition), pipeline::Listing(data->bytes(), data));
        });
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "feedline-executor: %s\n", error.what());
    return 1;
  }
}
