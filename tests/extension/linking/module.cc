#include "tests/extension/linking/module.c"
