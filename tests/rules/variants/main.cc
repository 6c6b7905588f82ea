extern "C" int probe_main(int argc, char** argv);

// No interpreter has this.
extern "C" int symbol_of_the_host() { return 1; }

int main(int argc, char** argv) { return probe_main(argc, argv); }
