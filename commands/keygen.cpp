#include <CLI/CLI.hpp>

#include "actors/runtime/pool_key.hpp"
#include "actors/runtime/service.hpp"

int main(int argc, char** argv) {
  using namespace feedline;
  return runtime::run_program("feedline keygen", [&] {
    CLI::App app("Writes a new pool's secret, readable by its owner alone.", "feedline keygen");
    std::string file;
    app.add_option("FILE", file, "It must not exist")->required()->type_name("");
    CLI11_PARSE(app, argc, argv);
    runtime::PoolKey::write_new(file);
    return 0;
  });
}
