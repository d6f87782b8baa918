#include "actors/protocol/sessions.hpp"

namespace feedline::protocol {

LinkId Sessions::admit(LinkId link, const Hello& hello) {
  if (contains(link)) return link;
  Newest& newest = newest_[hello.sender];
  if (newest.link != kNoLink && hello.attempt <= newest.attempt) return link;
  const LinkId older = newest.link;
  senders_.erase(older);
  senders_[link] = hello.sender;
  newest = {link, hello.attempt};
  return older;
}

void Sessions::forget(LinkId link) {
  if (const auto node = senders_.extract(link)) newest_.erase(node.mapped());
}

}  // namespace feedline::protocol
