#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "actors/system/descriptor.hpp"

// Sockets in Linux's abstract namespace, named "@...". They leave no file behind and do not depend
// on TMPDIR. They have no permissions either, so both sides check the other's user.
namespace feedline::sys {

// Listens on a new random name. This socket, and those that the next two return, do not block.
Descriptor listen_unix();

// Empty if no one is waiting. Connections of other users are closed unread.
Descriptor accept_own_user(int listener);

Descriptor connect_own_user(std::string_view name);

std::string socket_name(int listener);

// The first end does not block; the second, meant for a child process, does.
std::pair<Descriptor, Descriptor> socket_pair();

}  // namespace feedline::sys
