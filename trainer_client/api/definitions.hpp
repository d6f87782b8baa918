#pragma once

#include "feedline/sources.hpp"
#include "trainer_client/loader/source.hpp"

// What the public headers leave opaque.
namespace feedline {

struct ops::Op::Definition : pipeline::OpSpec {};

struct ops::OpAccess {
  // Throws std::invalid_argument.
  static Op make(pipeline::OpSpec spec);
  static const pipeline::OpSpec& spec(const Op& op) { return *op.definition_; }
};

struct sources::ImageList::Definition : client::Source {
  using Source::Source;
};

}  // namespace feedline
