#include "tests/rules/extension/generated/five.h"

.globl from_assembly
.type from_assembly, @function
from_assembly:
  movl $(FIVE), %eax
  ret
