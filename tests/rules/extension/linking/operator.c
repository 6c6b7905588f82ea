// Defines an operator as the module loads, as TORCH_LIBRARY does, with no header of torch.
int aoti_torch_library_init_def(const char* name, const char* file, unsigned line, void** library);
int aoti_torch_library_def(void* library, const char* schema);

__attribute__((constructor)) static void define(void) {
  void* library;
  aoti_torch_library_init_def("test_plain", __FILE__, __LINE__, &library);
  aoti_torch_library_def(library, "kept(int x) -> int");
}
