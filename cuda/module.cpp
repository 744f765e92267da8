// Importing this empty module registers the CUDA kernels. Python chooses the function's name.
#include <Python.h>

// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" __attribute__((visibility("default"))) PyObject* PyInit__cuda_kernels() {
  static PyModuleDef module{PyModuleDef_HEAD_INIT, "_cuda_kernels"};
  return PyModule_Create(&module);
}
