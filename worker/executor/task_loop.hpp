#pragma once

#include <functional>
#include <memory>

#include "actors/protocol/batch_maker.hpp"
#include "actors/protocol/messages.hpp"
#include "actors/system/descriptor.hpp"

namespace feedline::worker {

using JobOpener = std::function<std::unique_ptr<protocol::BatchMaker>(const protocol::OpenJob&)>;

// An executor's life: runs the worker's tasks one at a time, on this thread, until the worker
// closes the socket. Attachments are mapped before `open_job` sees them.
void run_task_loop(sys::Descriptor socket, sys::Descriptor progress_cell,
                   const JobOpener& open_job);

}  // namespace feedline::worker
