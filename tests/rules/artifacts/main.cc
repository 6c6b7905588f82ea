// Nothing refers to this, so only --export-dynamic puts it in the dynamic symbol table.
extern "C" int unreferenced_function() { return 0; }

int main() {}
