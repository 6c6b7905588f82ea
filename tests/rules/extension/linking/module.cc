#include "tests/rules/extension/linking/module.c"
