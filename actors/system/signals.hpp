#pragma once

#include <csignal>

// A terminal or a scheduler may signal every process of a job. What that means is for the trainer
// to decide, and its helpers live as long as it does.
namespace feedline::sys {

// All that would end a process, but for those that report a fault of its own, and the one that
// asks for a stack. A helper is started with them blocked.
const sigset_t& job_signals();

// From now on, those of job_signals() that another process sends do nothing, and restart the call
// that they interrupt. One from this process itself or from the kernel, such as an alarm, acts as
// it did, and so does one that a fork of this process gets from its parent. Programs that it execs
// start with the defaults. It unblocks them, and may be called again after handlers have changed.
void survive_job_signals();

// The same for one of them. It does nothing to any other signal.
void survive_job_signal(int number);

}  // namespace feedline::sys
