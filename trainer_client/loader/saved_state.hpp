#pragma once

#include <string>

#include "trainer_client/core/index_sequence.hpp"

// Saved state is a promise: every later release must read what this one writes.
// Version 1: {"version": 1, "epoch": E, "offset": O, "size": N, "shuffle": S, "seed": K}.
namespace feedline::client {

std::string write_state(const IndexSequence& order, Position position);

bool is_state_of_size(const std::string& json, std::uint64_t size);

// Ignores keys that it does not know. Throws std::invalid_argument if the text is no loader state,
// or stands for a place in another order than this one.
Position read_state(const IndexSequence& order, const std::string& json);

}  // namespace feedline::client
