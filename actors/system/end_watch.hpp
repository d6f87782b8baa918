#pragma once

#include <sys/types.h>

#include "actors/system/descriptor.hpp"

// Descriptors that become readable once a process has ended. Each is a pidfd, or, where the kernel
// or a sandbox has none, an eventfd with a thread that waits.
namespace feedline::sys {

// It does not reap the child.
Descriptor watch_child(pid_t child);

// Throws if `parent` is no longer this process's parent. Unlike PR_SET_PDEATHSIG this outlives the
// thread that spawned us, and unlike a pipe it is not held open by the parent's forked children.
Descriptor watch_parent(pid_t parent);

}  // namespace feedline::sys
