#pragma once

#include <span>

#include "pipeline/tokens/batch_reads.hpp"

namespace feedline::pipeline::tokens {

// An .idx whose size, and whose first and last entries, are known to fit its .bin.
struct MegatronIndex {
  const StoredFile* file;
  std::int64_t sequences;
  std::int64_t boundaries;
  std::int64_t tokens;
  std::int64_t token_bytes;
};

// Sets begins[n] if a document begins at token first + n. It reads a few small blocks of the index,
// however large that is, and throws FileFault if they disagree. False if a read was put off.
bool mark_documents(const MegatronIndex& index, BatchReads& reads, std::int64_t first,
                    std::span<bool> begins);

}  // namespace feedline::pipeline::tokens
