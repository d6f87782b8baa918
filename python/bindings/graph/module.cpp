#include <nanobind/nanobind.h>

// Compares a process's objects with those of a fresh import. Trainers and executors both load it.
NB_MODULE(_graph, module) { module.doc() = "Object graphs"; }
